/* The sequence of steps that a seed stands for. */
#include "sequences.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STEPS 24

struct options options = { .without = "" };
struct plan plan;

static void choose_plan(void)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC,	   IBV_QPT_RC, IBV_QPT_RC,
						  IBV_QPT_RC,	   IBV_QPT_UC, IBV_QPT_UD,
						  IBV_QPT_XRC_SEND };
	enum ibv_qp_type type = PICK(types);

	plan = (struct plan){ .is_portable = one_in(8) };
	if (plan.is_portable || is_iwarp || (type == IBV_QPT_XRC_SEND && !has("xrc")))
		type = IBV_QPT_RC;
	plan.type = type;
	plan.uses_cm = (one_in(3) && type == IBV_QPT_RC) || plan.is_portable || is_iwarp;
	plan.has_srq = (one_in(3) && type != IBV_QPT_UC && has("srq")) || type == IBV_QPT_XRC_SEND;
	plan.is_extended = one_in(5) && type == IBV_QPT_RC && has("extended");
	plan.signals_all = one_in(4);
	plan.mtu = IBV_MTU_256 + random_below(IBV_MTU_4096);
	plan.rnr_retry = one_in(2) ? RNR_FOREVER : (uint8_t)random_below(3);
	plan.read_depth = (uint8_t)(1 << random_below(5));
}

static bool receives(enum ibv_qp_state state)
{
	return state >= IBV_QPS_RTR && state != IBV_QPS_ERR;
}

static bool is_broken(void)
{
	return !receives(own.sender_state) || !receives(own.responder_state) ||
	       !receives(peer.sender_state) || !receives(peer.responder_state);
}

/* A batch may meet no receive, or wait in SQD or for receives that are posted after it. */
static void send_batch(bool is_sender, uint64_t seed)
{
	bool is_reliable = plan.type != IBV_QPT_UC && plan.type != IBV_QPT_UD;
	bool would_wait = is_reliable && plan.rnr_retry == RNR_FOREVER && !is_iwarp;
	bool posts_late = would_wait && !plan.is_portable && one_in(4);
	bool has_enough = would_wait || plan.is_portable || !one_in(6);
	bool gives_up = one_in(4), is_posted = false;

	random_seed(seed);
	if (!is_sender && !posts_late)
		post_receives(has_enough ? BATCH : random_below(BATCH), true);
	meet();
	if (is_sender) {
		bool is_held = own.sender_state == IBV_QPS_SQD && !is_iwarp;

		if (is_held && !receives(peer.responder_state))
			gives_up = true;
		else if (is_reliable && !is_iwarp && own.sender_state == IBV_QPS_RTS &&
			 !receives(peer.responder_state))
			shorten_timeout();
		is_posted = post_batch();
		if (is_held)
			move_to(adapter.sender, gives_up ? IBV_QPS_ERR : IBV_QPS_RTS);
	}
	meet();
	if (!is_sender && posts_late)
		post_receives(BATCH, true);
	if (is_posted)
		await_batch();
}

static void take_step(void)
{
	bool acts = one_in(2) == is_a;
	uint32_t choice = random_below(plan.is_portable ? 13 : 16);
	uint64_t seed = random_word();

	if (choice < 12) {
		send_batch(acts, seed);
	} else if (acts && choice == 12) {
		bool is_solicited_only = one_in(2);

		say("arms its CQ%s", is_solicited_only ? " for solicited messages" : "");
		must_be_0(ibv_req_notify_cq(adapter.recv_cq, is_solicited_only));
	} else if (acts && choice == 13) {
		adapter_renew_spare();
	} else if (acts) {
		modify_at_random();
	}
}

static void reconnect(void)
{
	say("connects anew");
	connect_by_verbs();
	if (!adapter.srq)
		forget_receives();
}

/* Only one side makes most choices, so each step starts from a seed of its own. */
static void take_steps(uint64_t seed)
{
	observe();
	for (unsigned step = 1; step <= STEPS; step++) {
		random_seed(seed * 1000 + step);

		bool mends =
			is_broken() && (!one_in(4) || !has("sqd")); /* shorten_timeout() needs it */

		if (mends && plan.uses_cm)
			break;
		if (mends)
			reconnect();
		else
			take_step();
		observe();
	}
	random_seed(seed * 1000 + STEPS + 1);
	if (plan.uses_cm)
		cm_disconnect();
}

static void run_sequence(uint64_t seed)
{
	random_seed(seed * 1000);
	choose_plan();
	if (is_a)
		printf("seed %llu for %s: type %d, CM %d, SRQ %d, extended %d, MTU %d, rnr_retry "
		       "%u\n",
		       (unsigned long long)seed,
		       plan.is_portable ? "all"
		       : is_iwarp	? "iWARP"
					: "InfiniBand's transport",
		       plan.type, plan.uses_cm, plan.has_srq, plan.is_extended, plan.mtu,
		       plan.rnr_retry);
	adapter_begin_sequence();
	if (!plan.uses_cm)
		connect_by_verbs();
	if (!plan.uses_cm || cm_connect())
		take_steps(seed);
	if (plan.uses_cm)
		cm_finish();
	adapter_end_sequence();
	meet();
}

int main(int argc, char **argv)
{
	static const char usage[] = "Usage: sequences [-w WORDS] [-s MS] ADDRESS SEED COUNT\n"
				    "  -w  leave out any of: extras (atomics and immediate data), "
				    "stores (atomic writes),\n"
				    "      windows, srq, xrc, extended, sqd, refusals (what "
				    "ibv_post_send need not accept)\n"
				    "  -s  wait so long after each step";

	for (int option; (option = getopt(argc, argv, "w:s:")) != -1;) {
		require(option != '?', usage);
		if (option == 'w')
			options.without = optarg;
		else
			options.settle_ms = (unsigned)strtoul(optarg, NULL, 0);
	}
	options.address.sin_family = AF_INET;
	require(argc - optind == 3 && inet_pton(AF_INET, argv[optind], &options.address.sin_addr),
		usage);

	uint64_t first = strtoull(argv[optind + 1], NULL, 0);
	uint64_t count = strtoull(argv[optind + 2], NULL, 0);

	lockstep_start();
	adapter_open();
	for (uint64_t seed = first; seed < first + count; seed++)
		run_sequence(seed);
	return lockstep_end();
}

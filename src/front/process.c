#include "front/process.h"

#include "diag/diag.h"
#include "diag/memcheck.h"
#include "front/progress_thread.h"
#include "hca/cqe.h"
#include "hca/serve.h"
#include "mem/owner_copy.h"
#include "mem/pages.h"
#include "steering/classifier.h"
#include "transport/net_progress.h"
#include "transport/roce/udp.h"
#include "transport/shm/producer.h"
#include "util/owned.h"

struct hca process_hca;

static struct {
	struct classifiers classifiers;
	struct producers producers;
	struct net_progress net;
	struct roce_udp udp;
	bool has_thread;
} layers;

static struct process_events events;

static const struct network_ops network = { roce_udp_choose, net_progress_poll,
					    net_progress_stop_polling, net_progress_take_in_all,
					    net_progress_await_answer };

static void assemble(const struct front_end *front, uint32_t epoch)
{
	struct hca *hca = &process_hca;

	hca_init(hca, front, &process_memory, epoch);
	hca->network = &network;
	hca->debug = &diag_ops;
	hca->report_signature = cqe_report_signature;
	classifiers_init(&layers.classifiers);
	hca->classifiers = &layers.classifiers;
	producers_init(&layers.producers);
	hca->producers = &layers.producers;
	hca->net = &layers.net;
	roce_udp_init(&layers.udp, hca);
}

void process_init(const struct front_end *front, struct process_events given)
{
	events = given;
	assemble(front, 0);
}

static uint64_t serve_layers(struct session *session, bool manager_gone, int *network_fd)
{
	struct hca *hca = &process_hca;

	owner_copy_serve(session);
	scoped_hca_lock(hca);
	if (manager_gone) {
		hca_lose_fabric(hca);
		events.fabric_lost();
	}

	uint64_t deadline_ns = hca_serve(hca);

	if (atomic_exchange(&session->arena.header->member_left, 0)) {
		hca_sweep(hca);
		producers_sweep(hca->producers);
		events.member_left();
		peer_sweep(session);
	}
	if (events.serve)
		deadline_ns = min_u64(deadline_ns, events.serve());
	deadline_ns = min_u64(deadline_ns, pages_serve());
	deadline_ns = min_u64(deadline_ns, diag_serve(hca));
	deadline_ns = min_u64(deadline_ns, net_progress_serve(hca, network_fd));
	return deadline_ns;
}

static uint64_t serve(struct session *session, bool manager_gone, int *network_fd)
{
	memcheck_mute();

	uint64_t deadline_ns = serve_layers(session, manager_gone, network_fd);

	memcheck_unmute();
	return deadline_ns;
}

int process_start(void)
{
	struct session *session = &process_hca.session;

	if (session->lost)
		return refuse(-EIO, "the fabric's manager has gone");

	int ret = session_join(session);

	if (ret)
		return refuse_system(ret, "join the fabric");
	if (!layers.has_thread) {
		if ((ret = progress_thread_start(session, serve)))
			return refuse_system(ret, "start a thread");
		layers.has_thread = true;
		hca_start(&process_hca);
		if (debug_settings.explains)
			os_signal(session->doorbell); /* so that it begins to watch */
	}
	return pages_start(session);
}

void process_before_fork(void)
{
	hca_lock(&process_hca);
	pthread_mutex_lock(&process_hca.session.peers.mutex);
}

void process_after_fork(void)
{
	pthread_mutex_unlock(&process_hca.session.peers.mutex);
	hca_unlock(&process_hca);
}

/*
 * The shared mappings were not inherited, and what the parent had allocated is left where it is.
 * Nothing here may allocate or free: a sanitizer's allocator can stay locked by another thread.
 */
void process_in_child(void)
{
	const struct front_end *front = process_hca.front;
	uint32_t epoch = process_hca.session.epoch;

	owned_inherit();
	claims_forget();
	diag_forget();
	process_after_fork();
	if (!process_hca.session.fabric)
		return;
	visit_forget();
	lock_forget();
	memset(&process_hca, 0, sizeof(process_hca));
	memset(&layers, 0, sizeof(layers));
	assemble(front, epoch + 1);
}

void process_finish(void)
{
	memcheck_mute();
	net_progress_finish(&process_hca);
	memcheck_unmute();
	memcheck_finish();
}

#include "tools/cli/fault.h"

#include "tools/cli/report.h"
#include "tools/cli/subnet.h"
#include "tools/cli/text_file.h"
#include "util/os.h"
#include "util/text_number.h"

#include <poll.h>
#include <sys/wait.h>

#define DEVICE_PREFIX "softhca"
#define ONE_SHOT_PATIENCE_NS (2 * NS_PER_S)

static bool read_words(struct faults *faults, char *const *words)
{
	struct text_error error;

	return fault_spec_parse_words(faults, words, &error) || fail(false, "%s", error.text);
}

static bool read_options(struct faults *faults, const struct options *options)
{
	const char *path = options->fault_plan;
	char *plan = path ? text_file_read(path, "fault plan", FAULT_PLAN_KIB) : NULL;
	struct text_error error;
	bool is_good =
		!path || (plan && (fault_spec_parse_plan(faults, plan, &error) ||
				   fail(false, "%s, line %u: %s", path, error.line, error.text)));

	free(plan);
	for (const char *const *spec = options->faults; is_good && *spec; spec++)
		is_good = read_words(faults, (char *[]){ (char *)*spec, NULL });
	return is_good;
}

int faults_with(const struct options *options,
		int (*command)(struct faults *faults, const struct options *options))
{
	struct faults faults = { 0 };
	int status = read_options(&faults, options) ? command(&faults, options) : EXIT_USAGE;

	free(faults.each);
	return status;
}

/* ---- Targets ---- */

static bool aim_at_device(struct injection *terms, const struct fabric *fabric, const char *name,
			  uint64_t number)
{
	for (uint32_t i = 0; i < fabric->device_count; i++) {
		if (!model_names_device(name, strlen(name), fabric->devices[i].name))
			continue;
		if (number > fabric->devices[i].port_count)
			return fail(false, "'%s' has ports 1 to %u, and no port %" PRIu64, name,
				    fabric->devices[i].port_count, number);
		terms->aim.device = (int32_t)i;
		terms->link = port_id(i, (uint32_t)number);
		return true;
	}
	return fail(false, "the fabric has no device '%s'; its last is '%s'", name,
		    fabric->devices[fabric->device_count - 1].name);
}

/* A trigger counts the requests at a link's adapter, or all of them if it has none in use. */
static bool aim_at_node(struct injection *terms, const struct subnet *subnet, const char *name,
			uint64_t number)
{
	uint32_t index;

	if (!subnet_find_node(subnet, name, &index))
		return false;

	const struct subnet_node *node = &subnet->nodes[index];

	if (number > node_port_count(node))
		return fail(false, "'%s' has ports 1 to %u, and no port %" PRIu64, name,
			    node_port_count(node), number);
	terms->link = node_port(node, (uint32_t)max_u64(number, 1));

	uint16_t id = subnet_end(subnet, terms->link)->adapter_port;

	terms->aim.device = id ? (int32_t)port_id_device(id) : ANY_DEVICE;
	terms->aim.port_number = id ? terms->aim.port_number : 0;
	if (injection_has_link(terms->kind))
		return subnet_port(subnet, terms->link)->peer ||
		       fail(false, "%s:%" PRIu64 " has no cable", name, number);
	return id || fail(false, "no program runs on '%s'", name);
}

static bool aim(struct fault *fault, const struct attachment *attachment, const char *own_node)
{
	char *colon = strrchr(fault->target, ':');
	uint64_t number = 0;

	if (!fault->target[0])
		return true;
	if (colon && (!text_number(colon + 1, &number) || !number))
		return fail(false, "expected NODE:PORT, with a port from 1, not '%s'",
			    fault->target);
	if (colon)
		*colon = 0;
	fault->terms.aim.port_number = (uint8_t)number;
	if (!attachment->subnet)
		return aim_at_device(&fault->terms, attachment->fabric, fault->target, number);

	/* On every node of a topology, programs call their adapter the same. */
	if (attachment->fabric->settings.topology && !strcasecmp(fault->target, DEVICE_PREFIX "0"))
		return aim_at_node(
			&fault->terms, attachment->subnet,
			own_node ? own_node
				 : subnet_node_of(attachment->subnet,
						  fabric_subnet_port(attachment->fabric, 1))
					   ->name,
			number);
	return aim_at_node(&fault->terms, attachment->subnet, fault->target, number);
}

/* ---- Injecting ---- */

static bool is_served(const struct fabric *fabric, uint32_t one_shot_count)
{
	for (uint32_t slot = 0; slot < fabric->member_end && slot < MAX_MEMBERS; slot++)
		if (fabric->members[slot].presence &&
		    (int32_t)(fabric->members[slot].one_shots_served - one_shot_count) < 0)
			return false;
	return true;
}

/* A process that is stopped gets it later. */
static bool await_one_shot(const struct fabric *fabric, uint32_t one_shot_count,
			   const struct injection *terms)
{
	uint64_t deadline_ns = os_now_ns() + ONE_SHOT_PATIENCE_NS;

	while (!is_served(fabric, one_shot_count)) {
		if (os_now_ns() > deadline_ns)
			return true;
		os_sleep_ns(NS_PER_MS / 4);
	}
	return terms->kind == INJECT_REMOVE ||
	       fabric->injections.one_shots[(one_shot_count - 1) % ONE_SHOTS].hits ||
	       fail(false,
		    "'%s' has met nothing that it applies to; 'softhca status' lists the processes "
		    "and their queue pairs",
		    terms->text);
}

static bool inject(const struct injection *terms, const struct attachment *attachment)
{
	struct control_message message = { CONTROL_INJECT };

	control_put(&message, injection, *terms);

	int ret = control_call(attachment->socket, &message, NULL, NULL);

	if (ret == -ENOSPC)
		return fail(false,
			    "the fabric has its %d faults already; 'softhca fault clear' ends them",
			    MAX_INJECTIONS - 1);
	if (ret)
		return fail(false, "the manager did not take '%s': %s", terms->text,
			    strerror(-ret));
	return !injection_is_one_shot(terms->kind) || injection_has_trigger(terms) ||
	       terms->after_ns || await_one_shot(attachment->fabric, message.count, terms);
}

int faults_inject(struct faults *faults, const struct attachment *attachment,
		  const struct options *options, bool is_for_run)
{
	bool has_chance = false;

	for (struct fault *fault = faults->each; fault < faults->each + faults->count; fault++) {
		struct injection *terms = &fault->terms;

		if (!aim(fault, attachment, options->node))
			return EXIT_USAGE;
		terms->seed = options->seed;
		terms->ordinal = (uint16_t)(fault - faults->each);
		has_chance |= terms->chance % CHANCE_ALWAYS != 0;
		if (is_for_run && injection_is_one_shot(terms->kind) &&
		    !injection_has_trigger(terms) && !terms->after_ns)
			terms->nth = 1;
	}
	if (is_for_run && has_chance && !(options->given & OPTION_BIT(OPTION_SEED)))
		report("--seed %" PRIu64 " repeats the choices of these faults", options->seed);
	for (size_t i = 0; i < faults->count; i++)
		if (!inject(&faults->each[i].terms, attachment))
			return EXIT_FAILURE;
	return EXIT_SUCCESS;
}

void faults_report_unmatched(const struct faults *faults, const struct run *run)
{
	for (size_t i = 0; i < faults->count; i++)
		if (!bit_is_set(run->matched, i))
			report("the fault '%s' has matched nothing", faults->each[i].terms.text);
}

void faults_report_at_exit(const struct faults *faults, const struct run *run)
{
	struct pollfd program = { (int)syscall(SYS_pidfd_open, getpid(), 0), POLLIN };
	uint64_t start = align_down((uintptr_t)run, os_page_size());

	os_advise(start, (uintptr_t)(run + 1) - start, MADV_DOFORK);

	/* Forking twice keeps the watcher from becoming a child of the program. */
	pid_t child = program.fd < 0 ? -1 : fork();

	if (!child) {
		if (!fork()) {
			setsid();
			program.fd = dup2(program.fd, STDIN_FILENO);
			close(STDOUT_FILENO);
			closefrom(STDERR_FILENO + 1);
			if (poll(&program, 1, -1) == 1)
				faults_report_unmatched(faults, run);
		}
		_exit(0);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
	os_close(&program.fd);
}

/* ---- The command ---- */

static bool names_a_node(const struct faults *faults)
{
	for (size_t i = 0; i < faults->count; i++)
		if (faults->each[i].target[0] &&
		    strncasecmp(faults->each[i].target, DEVICE_PREFIX, strlen(DEVICE_PREFIX)) != 0)
			return true;
	return false;
}

static int inject_now(struct faults *faults, const struct options *given)
{
	struct options options = *given;
	struct attachment attachment;

	if (!read_words(faults, options.arguments))
		return EXIT_USAGE;
	if (!faults->count && !options.fault_plan)
		return fail(EXIT_USAGE, "fault needs one or more of %s", FAULT_FORMS);
	if (attach_to_any(&attachment, &options, names_a_node(faults)))
		return EXIT_FAILURE;
	return faults_inject(faults, &attachment, &options, false);
}

int command_fault(const struct options *options)
{
	return faults_with(options, inject_now);
}

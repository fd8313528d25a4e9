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

/* A cluster's host stands for its first device. Returns -1 if there is none. */
static int find_device(const struct attachment *attachment, const char *name)
{
	const struct fabric *fabric = attachment->fabric;
	struct device_range devices = host_devices(fabric, attachment->host);
	int host = cluster_find_host(fabric, name);

	for (uint32_t i = devices.first; device_range_has(devices, i); i++)
		if (model_names_device(name, strlen(name), fabric->devices[i].name))
			return (int)i;
	return host < 0 ? -1 : (int)host_devices(fabric, (uint32_t)host).first;
}

static bool aim_at_device(struct injection *terms, const struct attachment *attachment,
			  const char *name, uint64_t number)
{
	const struct fabric *fabric = attachment->fabric;
	int device = find_device(attachment, name);

	if (device < 0)
		return fail(false, "the fabric has no device%s '%s'; its last is '%s'",
			    fabric_is_cluster(fabric) ? " or host" : "", name,
			    fabric_is_cluster(fabric)
				    ? fabric->hosts[fabric->settings.host_count - 1].name
				    : fabric->devices[fabric->device_count - 1].name);
	if (number > fabric->devices[device].port_count)
		return fail(false, "'%s' has ports 1 to %u, and no port %" PRIu64, name,
			    fabric->devices[device].port_count, number);
	terms->aim.device = device;
	terms->link = port_id((uint32_t)device, (uint32_t)number);
	return true;
}

/* A trigger counts the requests of the whole cluster. */
static bool aim_at_hosts(struct fault *fault, const struct fabric *fabric)
{
	struct injection *terms = &fault->terms;
	uint32_t count = 0;

	if (!fabric_is_cluster(fabric))
		return fail(false,
			    "'%s' is for the hosts of 'softhca cluster', and fabric '%s' has none",
			    terms->text, fabric->settings.name);
	for (char *rest = fault->target, *name; (name = strsep(&rest, " "));) {
		char *dots = strstr(name, "..");
		uint32_t first, last;

		if (dots)
			*dots = 0;
		if (!view_find_host(fabric, name, &first) ||
		    !view_find_host(fabric, dots ? dots + 2 : name, &last))
			return false;
		for (uint64_t host = min_u64(first, last); host <= max_u64(first, last); host++) {
			count += !(terms->hosts[host / 64] >> host % 64 & 1);
			terms->hosts[host / 64] |= 1ULL << host % 64;
		}
	}
	return terms->kind != INJECT_SPLIT || count < fabric->settings.host_count ||
	       fail(false, "'%s' names every host; name only those of one side", terms->text);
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
	if (injection_has_hosts(fault->terms.kind))
		return aim_at_hosts(fault, attachment->fabric);
	if (colon && (!text_number(colon + 1, &number) || !number))
		return fail(false, "expected NODE:PORT, with a port from 1, not '%s'",
			    fault->target);
	if (colon)
		*colon = 0;
	fault->terms.aim.port_number = (uint8_t)number;
	if (!attachment->subnet)
		return aim_at_device(&fault->terms, attachment, fault->target, number);

	int device =
		fabric_is_cluster(attachment->fabric) ? find_device(attachment, fault->target) : -1;

	if (device >= 0)
		return aim_at_node(&fault->terms, attachment->subnet,
				   subnet_node_of(attachment->subnet,
						  fabric_subnet_port(attachment->fabric,
								     port_id((uint32_t)device, 1)))
					   ->name,
				   number);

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

/* A cluster's first process changes the IP network, and ends a host's processes. */
static void await_cluster(const struct fabric *fabric)
{
	uint64_t deadline_ns = os_now_ns() + CONTROL_PATIENCE_S * NS_PER_S;
	uint32_t changes = fabric->fault_changes;

	while (fabric->fault_changes_served &&
	       (int32_t)(fabric->fault_changes_served - changes) <= 0 && os_now_ns() < deadline_ns)
		os_sleep_ns(NS_PER_MS / 4);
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
	if (faults->count)
		await_cluster(attachment->fabric);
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

/* Peers can reach all of a process's memory only while a region needs that. */
#include "memory.h"
#include "path.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

static bool holds_memory_descriptor(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	bool found = false;

	for (struct dirent *entry; (entry = readdir(descriptors));) {
		char link[64] = "";

		found |=
			readlinkat(dirfd(descriptors), entry->d_name, link, sizeof(link) - 1) > 0 &&
			strstr(link, "/mem") && !strstr(link, "/memfd:");
	}
	closedir(descriptors);
	return found;
}

static void expect_descriptor_to_go(void)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; holds_memory_descriptor(); usleep(1000))
		assert_true(now_ms() < deadline_ms);
}

static void die_on_admitting_any_tracer(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)PR_SET_PTRACER_ANY, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install_filter(filter, COUNT(filter));
}

PAIR_TEST(grant_is_not_made_for_regions_that_are_mapped)
{
	if (memory_is_copied() && !by_packets())
		skip_because("with --memory copy every region needs it");
	die_on_admitting_any_tracer();

	struct link link = roomy_link(side);

	exercise(side, &link, register_all(&link, new_pages(PAGE), PAGE), 1);
	register_memory(&link, &link, sizeof(link), 0);
	assert_false(holds_memory_descriptor());
}

/* Returns a region on the stack that the other side has reached by a descriptor, or could have. */
static struct ibv_mr *use_descriptors(struct side *side, struct link *link, uint8_t *on_stack)
{
	needs_shared_memory();
	filter_call(SYS_process_vm_writev, SECCOMP_RET_ERRNO | EPERM);
	*link = roomy_link(side);

	struct ibv_mr *mr = register_all(link, on_stack, PAGE);

	exercise(side, link, mr, 1);
	assert_true(holds_memory_descriptor());
	meet(side);
	return mr;
}

PAIR_TEST(grant_of_a_descriptor_ends_with_the_last_region_that_needs_it)
{
	needs_default_model("queues that are outside the program's memory");
	uint8_t on_stack[64 * KIB];
	struct link link;

	deregister(use_descriptors(side, &link, on_stack));
	deregister(link.mr);
	expect_descriptor_to_go();
	meet(side);
	link.mr = register_all(&link, link.buffer, link.shape.bytes);
	exercise(side, &link, register_all(&link, on_stack, PAGE), 3);
}

PAIR_TEST(grant_ends_in_both_directions_with_a_change_of_user)
{
	uint8_t on_stack[64 * KIB];
	struct link link;

	if (geteuid())
		skip_because("only root can change its user");

	struct ibv_mr *mr = use_descriptors(side, &link, on_stack);

	assert_true(!side->is_a || !setuid(65534));
	meet(side);
	assert_false(holds_memory_descriptor());
	exercise(side, &link, mr, 3);
	assert_false(holds_memory_descriptor());
}

/* As after a change of user, the kernel then refuses both ways, and the owner makes the copies. */
PAIR_TEST(grant_is_not_needed_to_reach_a_process_that_is_no_longer_dumpable)
{
	struct link link = roomy_link(side);
	_Alignas(8) uint8_t on_stack[200 * KIB];

	assert_int_equal(prctl(PR_SET_DUMPABLE, 0), 0);
	meet(side);

	struct ibv_mr *mr = register_all(&link, on_stack, sizeof(on_stack));

	exercise(side, &link, mr, 1);
	memset(on_stack, 0, 8);

	struct target target = share_region(side, mr);

	for (uint64_t i = 0; i < 100; i++) {
		assert_int_equal(
			perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&link, 0, 8), target),
			IBV_WC_SUCCESS);
		assert_int_equal(*(uint64_t *)link.buffer, i);
	}
}

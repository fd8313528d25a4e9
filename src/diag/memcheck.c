#include "diag/memcheck.h"

#include <valgrind/memcheck.h>

/* A larger region is paged on demand, and has far more than the program has mapped. */
#define MOST_BYTES (64ULL << 30)

#define EXIT_PATIENCE_MS 100

static THREAD_LOCAL bool is_muted;
static _Atomic uint32_t muted_threads;
static _Atomic bool has_finished;

void memcheck_set_muted(bool mutes)
{
	if (mutes && !is_muted && !has_finished) {
		muted_threads++;
		is_muted = true;
		VALGRIND_DISABLE_ERROR_REPORTING;
	} else if (!mutes && is_muted) {
		is_muted = false;
		VALGRIND_ENABLE_ERROR_REPORTING;
		muted_threads--;
	}
}

void memcheck_finish(void)
{
	has_finished = true;
	for (int waited_ms = 0; muted_threads && waited_ms < EXIT_PATIENCE_MS; waited_ms++)
		os_sleep_ns(NS_PER_MS);
}

static void define(uint64_t address, uint64_t length)
{
	if (length <= MOST_BYTES)
		VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(address, length);
}

/*
 * A program may learn without any verb that a peer has written: by a socket, by the bytes
 * themselves, or by a CQE in its own memory.
 */
void memcheck_note_region(const struct mr *mr)
{
	uint32_t unseen = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND |
			  (mr->object.hca->has_cqe_rings ? IBV_ACCESS_LOCAL_WRITE : 0);

	if (mr->record->access & unseen)
		define(mr->record->address, mr->record->length);
}

/* The program may have freed the memory since a peer's access, with every right. */
void memcheck_judge(const struct access *access, bool is_now)
{
	bool was_muted = is_muted;

	if (!debug_settings.has_valgrind)
		return;
	if (is_now) {
		memcheck_unmute();
		VALGRIND_CHECK_MEM_IS_ADDRESSABLE(access->address, access->length);
		if (was_muted)
			memcheck_mute();
	}
	if (access->writes)
		define(access->address, access->length);
}

void memcheck_note_lost_accesses(struct hca *hca)
{
	for (uint32_t i = 0; debug_settings.has_valgrind && i < hca->keys.end; i++) {
		const struct key_record *record = arena_key(&hca->session.arena, i);

		if (record && record->kind == KEY_REGION && key_is_open(record->state) &&
		    record->access & IBV_ACCESS_LOCAL_WRITE)
			define(record->address, record->length);
	}
}

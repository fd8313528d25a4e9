#include "util/lock.h"

#include "util/fence.h"
#include "util/os.h"

/* Long enough that taking the bias away, a few microseconds, stays a small share of the work. */
#define BIAS_STREAK 256
#define SPINS_BEFORE_SLEEP 2000

/* Stands for each thread that has no record. No lock is ever biased to it. */
static struct lock_thread anonymous;

THREAD_LOCAL struct lock_thread *lock_self = &anonymous;
THREAD_LOCAL int lock_counts[LOCK_RANKS];

static pthread_mutex_t records_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct lock_thread *free_records;
static pthread_once_t exit_key_once = PTHREAD_ONCE_INIT;
static pthread_key_t exit_key;
static bool have_exit_key;

static void recycle_record(void *value)
{
	struct lock_thread *record = value;

	lock_self = &anonymous;
	pthread_mutex_lock(&records_mutex);
	record->next_free = free_records;
	free_records = record;
	pthread_mutex_unlock(&records_mutex);
}

static void create_exit_key(void)
{
	have_exit_key = pthread_key_create(&exit_key, recycle_record) == 0;
}

static void adopt_record(void)
{
	pthread_once(&exit_key_once, create_exit_key);
	if (!have_exit_key)
		return;

	pthread_mutex_lock(&records_mutex);
	struct lock_thread *record = free_records;

	if (record)
		free_records = record->next_free;
	pthread_mutex_unlock(&records_mutex);

	if (!record) {
		record = aligned_alloc(CACHE_LINE, sizeof(*record));
		if (!record)
			return;
		memset(record, 0, sizeof(*record));
	}
	pthread_setspecific(exit_key, record);
	lock_self = record;
}

void lock_init(struct lock *lock)
{
	*lock = (struct lock){ .mutex = PTHREAD_MUTEX_INITIALIZER };
}

static bool revoke_bias(struct lock *lock, enum lock_rank rank, bool wait)
{
	struct lock_thread *owner = load_relaxed(&lock->bias);

	store_relaxed(&lock->bias, NULL);
	fence_heavy_local();
	for (unsigned spins = 0; load_acquire(&owner->held[rank]) == lock; spins++) {
		if (!wait) {
			store_release(&lock->bias, owner);
			return false;
		}
		if (spins < SPINS_BEFORE_SLEEP)
			cpu_relax();
		else
			os_sleep_ns(20 * NS_PER_US);
	}
	return true;
}

bool lock_acquire_slowly(struct lock *lock, enum lock_rank rank, bool wait)
{
	if (lock_self == &anonymous)
		adopt_record();
	if (wait)
		pthread_mutex_lock(&lock->mutex);
	else if (pthread_mutex_trylock(&lock->mutex))
		return false;

	struct lock_thread *self = lock_self;
	struct lock_thread *owner = load_relaxed(&lock->bias);

	if (owner && owner != self && !revoke_bias(lock, rank, wait)) {
		pthread_mutex_unlock(&lock->mutex);
		return false;
	}
	if (lock->last != self) {
		lock->last = self;
		lock->streak = 0;
	} else if ((++lock->streak >= BIAS_STREAK || lock->is_eager) && fence_asymmetric &&
		   self != &anonymous) {
		store_release(&lock->bias, self);
	}
	return true;
}

void lock_forget(void)
{
	pthread_mutex_init(&records_mutex, NULL);
	free_records = NULL;
}

#include "diag/lifetimes.h"

#include "diag/finding.h"
#include "diag/object_text.h"
#include "util/waiter.h"

#define GRAVES 16384

/* Another thread may be about to acknowledge. */
#define EVENT_PATIENCE_MS 1000

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lifetimes_bury(struct object *object)
{
	static void *graves[GRAVES];
	static uint32_t next;

	object->ended_at = stack_here();
	scoped_mutex(&mutex);
	free(graves[next % GRAVES]);
	graves[next++ % GRAVES] = object->handle;
}

int lifetimes_check_alive(const struct object *object)
{
	if (!object->ended_at)
		return 0;
	finding_report(&object->hca->session,
		       (struct finding){ CHECK_DESTROYED,
					 stack_here(),
					 { { "destroyed", object->ended_at } } },
		       "%s is used after it was destroyed", object_text(object).text);
	return refuse(-EINVAL, "%s has been destroyed", object_text(object).text);
}

static int32_t unacknowledged(const struct object *object)
{
	return object->hca->front->unacknowledged(object);
}

static void report_events(const struct object *object, const struct stack *at, const char *when)
{
	int32_t count = unacknowledged(object);

	if (count > 0)
		finding_report(&object->hca->session, (struct finding){ CHECK_EVENTS, at },
			       "%d event%s of %s %s not acknowledged %s", count,
			       count == 1 ? "" : "s", object_text(object).text,
			       count == 1 ? "is" : "are", when);
	else if (count)
		finding_report(&object->hca->session, (struct finding){ CHECK_EVENTS, at },
			       "%s has had %d more acknowledged than it gave events",
			       object_text(object).text, -count);
}

bool lifetimes_may_await_events(const struct object *object)
{
	if (object->kind == RESOURCE_QP || object->kind == RESOURCE_CQ ||
	    object->kind == RESOURCE_SRQ)
		waiter_note_end(object_kind_name(object), object_number(object));
	if (!debug_has_check(CHECK_EVENTS) || object_is_inherited(object))
		return true;
	for (int waited_ms = 0; unacknowledged(object) > 0 && waited_ms < EVENT_PATIENCE_MS;
	     waited_ms++)
		os_sleep_ns(NS_PER_MS);
	if (!unacknowledged(object))
		return true;
	report_events(object, stack_here(), "when it is destroyed, which would wait for ever");
	return false;
}

/* librdmacm keeps its contexts, each with a PD, for as long as the process. */
static bool is_kept_by_rdmacm(const struct object *object)
{
	return (object->kind == OBJECT_CONTEXT || object->kind == RESOURCE_PD) &&
	       stack_is_from(object->made_at, "librdmacm");
}

static void report_leak(const struct object *object, uint32_t others, const char *when)
{
	if (is_kept_by_rdmacm(object))
		return;
	if (others)
		finding_report(&object->hca->session,
			       (struct finding){ CHECK_LEAKS, object->made_at },
			       "%s and %u more, made here, are not destroyed %s",
			       object_text(object).text, others, when);
	else
		finding_report(
			&object->hca->session, (struct finding){ CHECK_LEAKS, object->made_at },
			"%s, made here, is not destroyed %s", object_text(object).text, when);
}

void lifetimes_check_leaks(struct context *context, const char *when)
{
	for (struct list *objects = context->objects; objects < context->objects + RESOURCE_KINDS;
	     objects++) {
		list_for_each(struct object, object, objects, node) {
			uint32_t others = 0;

			if (object->is_hidden)
				continue;
			report_events(object, object->made_at, when);
			if (!finding_is_new(CHECK_LEAKS, object->made_at))
				continue;
			list_for_each(struct object, other, objects, node)
				others += other != object && !other->is_hidden &&
					  other->made_at == object->made_at;
			report_leak(object, others, when);
		}
	}
}

/* A program that fails has had no chance to clean up. */
static void at_exit(int status, void *argument)
{
	struct hca *hca = argument;

	for (int tries = 0; !status && tries < 100; tries++, os_sleep_ns(NS_PER_MS)) {
		if (!hca_trylock(hca))
			continue;
		hca_for_each_context(context, hca) {
			lifetimes_check_leaks(context, "at exit");
			report_leak(&context->object, 0, "at exit");
		}
		hca_unlock(hca);
		return;
	}
}

void lifetimes_check_at_exit(struct hca *hca)
{
	on_exit(at_exit, hca);
}

void lifetimes_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
}

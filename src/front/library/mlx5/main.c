/* libsofthca-mlx5.so, which takes the place of the kernel and the card. */
#include "front/library/life.h"
#include "front/uar/uar.h"
#include "front/uverbs/devx_events.h"
#include "front/uverbs/events.h"
#include "front/uverbs/node.h"
#include "front/uverbs/provider.h"

const enum model process_model = MODEL_MLX5;

static void in_child(void)
{
	uverbs_unlock();
	devx_events_forget_lock();
	uar_note_fork();
}

__attribute__((constructor)) static void start(void)
{
	life_start(uverbs_front_end(), uar_serve);
	/* After the adapter's handlers, so that this lock is taken before its own. */
	pthread_atfork(uverbs_lock, uverbs_unlock, in_child);
	uar_start(provider_follow_qp);
	kernel_device = &uverbs_node;
	uverbs_node.note_load();
}

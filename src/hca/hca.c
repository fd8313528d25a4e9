#include "hca/hca.h"

#include "mem/own.h"

void hca_init(struct hca *hca, const struct front_end *front, const struct address_space *memory,
	      uint32_t epoch)
{
	session_init(&hca->session, epoch);
	hca->front = front;
	hca->memory = memory;
	pthread_mutex_init(&hca->mutex, NULL);
	pthread_mutex_init(&hca->key_mutex, NULL);
	pthread_mutex_init(&hca->watch_mutex, NULL);
	lock_init(&hca->intake_lock);
	list_init(&hca->contexts);
	list_init(&hca->moderated_cqs);
	list_init(&hca->xrc_handles);
	list_init(&hca->watched);
}

void hca_start(struct hca *hca)
{
	own_start(&hca->session, &hca->own_view);
}

void hca_lock(struct hca *hca)
{
	pthread_mutex_lock(&hca->mutex);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &hca->saved_cancellation);
}

bool hca_trylock(struct hca *hca)
{
	if (pthread_mutex_trylock(&hca->mutex))
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &hca->saved_cancellation);
	return true;
}

void hca_unlock(struct hca *hca)
{
	int cancellation = hca->saved_cancellation;

	pthread_mutex_unlock(&hca->mutex);
	pthread_setcancelstate(cancellation, NULL);
}

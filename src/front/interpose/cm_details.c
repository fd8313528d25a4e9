#include "front/interpose/cm_details.h"

#include "ipc/control.h"
#include "util/os.h"

#include <pthread.h>

/* The peer and the subnet can change the answers too, which is then seen this much later. */
#define LIFE_NS NS_PER_MS

static _Atomic uint64_t commands;

static struct {
	pthread_mutex_t mutex; /* never waited for, since a fork may have left it taken */
	uint64_t commands, channel, end_ns;
	struct cm_detailed_event details;
} kept = { PTHREAD_MUTEX_INITIALIZER };

uint64_t cm_details_before_command(void)
{
	return commands;
}

void cm_details_after_command(uint64_t before, uint64_t channel, struct control_message *reply)
{
	commands++;
	if (reply->code || reply->length != sizeof(kept.details))
		return;
	reply->length = sizeof(kept.details.event);
	if (pthread_mutex_trylock(&kept.mutex))
		return;
	kept.commands = before + 1;
	kept.channel = channel;
	kept.end_ns = os_now_ns() + LIFE_NS;
	memcpy(&kept.details, reply->data, sizeof(kept.details));
	pthread_mutex_unlock(&kept.mutex);
}

static bool look_up(const struct cm_command *command, struct control_message *reply)
{
	const struct cm_detailed_event *details = &kept.details;
	uint32_t index = command->init_qp_attr.qp_state - IBV_QPS_INIT;

	if (command->header.cmd == RDMA_USER_CM_CMD_QUERY_ROUTE &&
	    command->query.id == details->event.id)
		control_set_data(reply, &details->route, sizeof(details->route));
	else if (command->header.cmd == RDMA_USER_CM_CMD_INIT_QP_ATTR &&
		 command->init_qp_attr.id == details->event.id &&
		 index < min_u64(details->qp_attr_count, ARRAY_SIZE(details->qp_attrs)))
		control_set_data(reply, &details->qp_attrs[index], sizeof(*details->qp_attrs));
	else
		return false;
	return true;
}

bool cm_details_answer(uint64_t channel, const struct cm_command *command,
		       struct control_message *reply)
{
	if (pthread_mutex_trylock(&kept.mutex))
		return false;

	bool is_known = kept.commands == commands && kept.channel == channel &&
			os_now_ns() < kept.end_ns && look_up(command, reply);

	pthread_mutex_unlock(&kept.mutex);
	return is_known;
}

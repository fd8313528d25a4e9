/* A request of iproute2's `rdma`. The answer must be whole messages that end in an outcome. */
#include "fuzz.h"

#include "manager/nldev.h"
#include "manager/service.h"
#include "manager/service_life.h"
#include "manager/settings.h"

#include <rdma/rdma_netlink.h>
#include <unistd.h>

const char *const fuzz_words[] = { NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct fabric fabric;
	static struct service service;
	struct input input = { data, size };
	struct netlink_message request;
	struct nlmsghdr header = { 0 };
	uint8_t shape = take(&input);

	if (!fabric.device_count) {
		settings_build_fabric(&(struct fabric_settings){ "fuzz", 2, 2 }, &fabric);
		service_init(&service, &fabric, -1, -1);
	}
	netlink_begin(&request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, take(&input) % 32),
		      shape & 1 ? NLM_F_DUMP : 0, 1);
	if (shape & 2)
		netlink_put_as(&request, RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t, take(&input) % 4U);
	if (shape & 4)
		netlink_put_as(&request, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, take(&input) % 4U);

	size_t length = request.header.nlmsg_len;

	while (input.size && length < sizeof(request))
		((uint8_t *)&request)[length++] = take(&input) & (shape & 8 ? 15 : 255);

	int fd = shape & 16 ? nldev_answer(&service.members, &service.cm,
					   &service.views.whole.sysfs, data, size)
			    : nldev_answer(&service.members, &service.cm,
					   &service.views.whole.sysfs, (uint8_t *)&request, length);
	off_t at = 0;

	if (fd < 0)
		return 0;
	for (; pread(fd, &header, sizeof(header), at) > 0; at += header.nlmsg_len)
		require(header.nlmsg_len >= sizeof(header));
	require(at == lseek(fd, 0, SEEK_END));
	require(header.nlmsg_type == NLMSG_DONE || header.nlmsg_type == NLMSG_ERROR);
	close(fd);
	return 0;
}

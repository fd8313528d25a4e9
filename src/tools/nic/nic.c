#include "tools/nic/nic.h"

struct nic nic = { .link_fd = -1, .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP };

void nic_clamp_mtu(void)
{
	uint32_t most =
		nic.max_packet - (nic.link == FRAME_IPOIB ? IPOIB_HEADER_BYTES
							  : ETHERNET_HEADER_BYTES + VLAN_TAG_BYTES);

	if (nic.record->mtu > most)
		kernel_change(&nic.kernel, nic.record, (struct link_change){ most });
}

void nic_follow_kernel(void)
{
	kernel_read(&nic.kernel, nic.record);
	nic_clamp_mtu();
	if (nic.ops->kernel_changed)
		nic.ops->kernel_changed();
}

/* The table of hops, and the packets that wait at them. */
#include "proto/icmp.h"
#include "tools/nic/channel.h"
#include "tools/nic/ipoib.h"
#include "util/os.h"

#define BUCKETS 1024
#define MAX_HOP_COUNT 8192
#define MAX_WAITING 64
#define MAX_WAITING_BYTES (16 * MIB)

struct waiting {
	struct list node;
	struct nic_packet packet;
	uint8_t bytes[];
};

static struct list buckets[BUCKETS];
static uint32_t count;
static uint64_t waiting_bytes;
static struct sender sender;

bool hops_open(void)
{
	list_init(&ipoib.hops);
	for (size_t i = 0; i < BUCKETS; i++)
		list_init(&buckets[i]);
	return sender_open(&sender, nic.underlay, NULL, nic.channels[0].counters) ||
	       place_fail(&nic.place, "the interface's queues");
}

void hops_renew_keys(void)
{
	ibv_modify_qp(sender.qp, &(struct ibv_qp_attr){ 0 }, 0);
}

static struct list *bucket_of(const union ibv_gid *key)
{
	return &buckets[(be64toh(key->global.interface_id) * 0x9e3779b97f4a7c15 >> 40) % BUCKETS];
}

struct hop *hop_find(const union ibv_gid *key)
{
	list_for_each(struct hop, hop, bucket_of(key), bucket_node)
		if (gid_equal(&hop->key, key))
			return hop;
	return NULL;
}

struct hop *hop_create(const union ibv_gid *key)
{
	struct hop *hop = count < MAX_HOP_COUNT ? calloc(1, sizeof(*hop)) : NULL;

	if (!hop)
		return NULL;
	hop->key = *key;
	hop->used_ns = os_now_ns();
	list_init(&hop->waiting);
	list_append(&ipoib.hops, &hop->node);
	list_append(bucket_of(key), &hop->bucket_node);
	count++;
	return hop;
}

static void discard(struct hop *hop, struct waiting *waiting)
{
	waiting_bytes -= waiting->packet.length;
	hop->waiting_count--;
	list_remove(&waiting->node);
	free(waiting);
}

void hop_forget_way(struct hop *hop)
{
	if (hop->ah)
		ibv_destroy_ah(hop->ah);
	hop->ah = NULL;
	hop->asked_ns = hop->tries = hop->question = 0;
}

void hop_destroy(struct hop *hop)
{
	sender.counters[CHANNEL_DROPS_OUT] += hop->waiting_count;
	list_for_each(struct waiting, waiting, &hop->waiting, node)
		discard(hop, waiting);
	hop_forget_way(hop);
	list_remove(&hop->node);
	list_remove(&hop->bucket_node);
	count--;
	free(hop);
}

/* Unlike hardware, the adapter copies the address as it is posted, so the handle may go after. */
void hop_post(struct hop *hop, struct sender *through, struct nic_packet *packet)
{
	store_relaxed(&hop->used_ns, os_now_ns());
	sender_post(through, packet,
		    (struct destination){ hop->ah, hop->address.qpn, nic.record->qkey },
		    nic.max_packet);
}

static void send_now(struct hop *hop, const struct nic_packet *packet)
{
	struct nic_packet copy = *packet;

	copy.bytes = memcpy(sender.buffer, packet->bytes, packet->length);
	hop_post(hop, &sender, &copy);
	while (!sender_poll(&sender))
		os_sleep_ns(100 * NS_PER_US);
}

void hop_send_copy(struct hop *hop, const struct nic_packet *packet)
{
	if (hop && hop->ah) {
		send_now(hop, packet);
		return;
	}

	bool has_room =
		hop && hop->waiting_count < MAX_WAITING && waiting_bytes < MAX_WAITING_BYTES;
	struct waiting *waiting = has_room ? malloc(sizeof(*waiting) + packet->length) : NULL;

	if (!waiting) {
		sender.counters[CHANNEL_DROPS_OUT]++;
		return;
	}
	waiting->packet = *packet;
	waiting->packet.bytes = memcpy(waiting->bytes, packet->bytes, packet->length);
	waiting_bytes += packet->length;
	hop->waiting_count++;
	list_append(&hop->waiting, &waiting->node);
}

void hop_set_way(struct hop *hop, struct ibv_ah_attr *attr)
{
	attr->port_num = nic.place.number;
	hop->lid = attr->dlid;
	hop->ah = ibv_create_ah(nic.place.pd, attr);
	if (!hop->ah)
		return;
	list_for_each(struct waiting, waiting, &hop->waiting, node) {
		send_now(hop, &waiting->packet);
		discard(hop, waiting);
	}
}

void hop_bounce(const struct hop *hop)
{
	uint8_t error[ICMP_ERROR_BYTES];

	list_for_each(struct waiting, waiting, &hop->waiting, node) {
		const struct nic_packet *packet = &waiting->packet;
		uint32_t length =
			icmp_unreachable(&packet->frame, packet->bytes, packet->length, error);

		if (length)
			channel_inject(error, length);
	}
}

/*
 * Each frame is given the times that it would have on real links, and is handed over when its time
 * has come. So a switch that was kept from the CPU catches up, and drops no more than it should.
 */
#include "tools/cluster/switch.h"

#include "proto/ip.h"
#include "tools/cli/report.h"
#include "tools/cluster/wiring.h"
#include "util/list.h"
#include "util/os.h"

#include <linux/if_ether.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>

/* The frame check sequence, the preamble and the gap. */
#define FRAMING_BYTES 24

/* For links that have a delay and no rate. */
#define MAX_HELD_BYTES (1024 * MIB)

#define FRAMES_IN_A_TURN 64

struct held_frame {
	struct list node;
	uint64_t due_ns;
	size_t length;
	uint8_t bytes[];
};

struct switch_port {
	bool is_gone;	   /* root of its host has deleted the interface */
	bool has_input;	   /* as far as is known */
	uint64_t input_ns; /* when its host's next frame can have come */
	uint64_t free_ns;  /* when its queue will be empty */
	struct list frames;
};

static struct {
	const struct cluster *cluster;
	struct fabric *fabric;
	struct link_shape shape;
	uint64_t held_bytes;
	struct switch_port ports[MAX_HOSTS];
} hub;

static uint64_t time_for(uint64_t bytes)
{
	return hub.shape.bits_per_s ? bytes * 8 * NS_PER_S / hub.shape.bits_per_s : 0;
}

static void enqueue(uint32_t host, const uint8_t *bytes, size_t length, uint64_t arrival_ns)
{
	struct switch_port *port = &hub.ports[host];
	uint64_t wait_ns = port->free_ns - min_u64(port->free_ns, arrival_ns);
	bool is_full = (hub.shape.bits_per_s && wait_ns &&
			wait_ns + time_for(length) > time_for(hub.shape.queue_bytes)) ||
		       hub.held_bytes > MAX_HELD_BYTES;
	struct held_frame *frame = is_full ? NULL : malloc(sizeof(*frame) + length);

	if (!frame) {
		hub.fabric->hosts[host].queue_drops++;
		return;
	}
	port->free_ns = arrival_ns + wait_ns + time_for(length + FRAMING_BYTES);
	*frame = (struct held_frame){ .due_ns = port->free_ns + hub.shape.delay_ns, length };
	memcpy(frame->bytes, bytes, length);
	if (hub.shape.mark_bytes && wait_ns > time_for(hub.shape.mark_bytes) &&
	    ip_mark_congestion(frame->bytes, length))
		hub.fabric->hosts[host].queue_marks++;
	hub.held_bytes += length;
	list_append(&port->frames, &frame->node);
}

static void forward(uint32_t from, const uint8_t *bytes, size_t length, uint64_t arrival_ns)
{
	uint16_t port = cluster_port_of_mac(bytes);
	uint32_t first = host_of_port(hub.fabric, port), end = first + 1;
	uint8_t mac[ETH_ALEN];

	cluster_mac(host_first_port(hub.fabric, first), mac);
	if (first >= hub.cluster->host_count || memcmp(mac, bytes, sizeof(mac)) != 0) {
		first = 0;
		end = hub.cluster->host_count;
	}
	for (uint32_t host = first; host < end; host++)
		if (host != from && hub.fabric->hosts[host].side == hub.fabric->hosts[from].side &&
		    !fabric_port(hub.fabric, host_first_port(hub.fabric, host))->is_cut)
			enqueue(host, bytes, length, arrival_ns);
}

/* Takes the frame that has come first. Returns false if none has. */
static bool take_frame(uint64_t now_ns)
{
	struct switch_port *first = NULL;
	uint8_t bytes[MAX_FRAME_BYTES];

	for (struct switch_port *port = hub.ports; port < hub.ports + hub.cluster->host_count;
	     port++)
		if (port->has_input && port->input_ns <= now_ns &&
		    (!first || port->input_ns < first->input_ns))
			first = port;
	if (!first)
		return false;

	uint32_t host = (uint32_t)(first - hub.ports);
	ssize_t length = read(hub.cluster->hosts[host].tap, bytes, sizeof(bytes));

	first->has_input = length > 0;
	if (length < ETH_HLEN || length > (ssize_t)sizeof(bytes))
		return true;
	forward(host, bytes, (size_t)length, hub.shape.bits_per_s ? first->input_ns : now_ns);
	first->input_ns = hub.shape.bits_per_s
				  ? first->input_ns + time_for((uint64_t)length + FRAMING_BYTES)
				  : now_ns;
	return true;
}

/* Returns when the next is due. */
static uint64_t deliver(uint32_t host, uint64_t now_ns)
{
	list_for_each(struct held_frame, frame, &hub.ports[host].frames, node) {
		if (frame->due_ns > now_ns)
			return frame->due_ns;
		if (write(hub.cluster->hosts[host].tap, frame->bytes, frame->length) < 0)
			hub.fabric->hosts[host].queue_drops++;
		hub.held_bytes -= frame->length;
		list_remove(&frame->node);
		free(frame);
	}
	return NEVER;
}

static void await_work(uint64_t next_ns)
{
	uint32_t count = hub.cluster->host_count;
	struct pollfd fds[MAX_HOSTS];

	for (uint32_t host = 0; host < count; host++)
		fds[host] = (struct pollfd){ hub.ports[host].has_input || hub.ports[host].is_gone
						     ? -1
						     : hub.cluster->hosts[host].tap,
					     POLLIN };
	os_poll_until(fds, count, next_ns);

	uint64_t now_ns = os_now_ns();

	for (uint32_t host = 0; host < count; host++) {
		struct switch_port *port = &hub.ports[host];

		port->is_gone |= fds[host].revents & POLLERR && read(fds[host].fd, NULL, 0) < 0 &&
				 errno == EBADFD;
		if (fds[host].revents & POLLIN) {
			port->has_input = true;
			port->input_ns = max_u64(port->input_ns, now_ns);
		}
	}
}

static void *run(UNUSED void *argument)
{
	prctl(PR_SET_TIMERSLACK, 1);
	os_ask_for_short_slices();
	for (;;) {
		uint64_t now_ns = os_now_ns(), next_ns = NEVER;
		unsigned taken = 0;

		while (taken < FRAMES_IN_A_TURN && take_frame(now_ns))
			taken++;
		for (uint32_t host = 0; host < hub.cluster->host_count; host++) {
			next_ns = min_u64(next_ns, deliver(host, now_ns));
			if (hub.ports[host].has_input)
				next_ns = min_u64(next_ns, hub.ports[host].input_ns);
		}
		await_work(next_ns);
	}
	return NULL;
}

bool switch_start(struct cluster *cluster)
{
	pthread_t thread;

	hub.cluster = cluster;
	hub.fabric = cluster->attachment.fabric;
	hub.shape = cluster->options.shape;
	for (uint32_t host = 0; host < cluster->host_count; host++)
		list_init(&hub.ports[host].frames);

	int error = pthread_create(&thread, NULL, run, NULL);

	return !error || fail(false, "cannot start the switch: %s", strerror(error));
}

#include "ipc/capture_feed.h"

#include "proto/mad.h"
#include "util/os.h"
#include "util/owned.h"

#include <poll.h>
#include <sys/socket.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct line {
	uint32_t serial; /* the capture's; 0 while there is no descriptor */
	int fd;
	bool is_stuck;
} lines[MAX_CAPTURES];

static void hang_up(struct line *line)
{
	if (line->serial)
		os_close(&line->fd);
	*line = (struct line){ 0 };
}

void capture_set(struct fabric *fabric, uint32_t place, int fd)
{
	static uint32_t last_serial;
	bool is_any_on = false;

	hang_up(&lines[place]);
	if (fd >= 0) {
		lines[place] = (struct line){ ++last_serial, fd };
		fabric->captures[place].lost = 0;
	}
	fabric->captures[place].serial = lines[place].serial;
	for (place = 0; place < MAX_CAPTURES; place++)
		is_any_on |= lines[place].serial != 0;
	fabric->debug_flags =
		(fabric->debug_flags & ~DEBUG_CAPTURE) | (is_any_on ? DEBUG_CAPTURE : 0);
}

int capture_descriptor(uint32_t place)
{
	return place < MAX_CAPTURES && lines[place].serial ? lines[place].fd : -1;
}

/* Needs the mutex. */
static void follow(struct session *session, bool may_open)
{
	for (uint32_t place = 0; place < MAX_CAPTURES; place++) {
		uint32_t serial = load_acquire(&session->fabric->captures[place].serial);
		struct message_fds fds;

		if (serial == lines[place].serial)
			continue;
		hang_up(&lines[place]);
		if (serial && may_open &&
		    !session_call(session, CONTROL_REQUEST(CONTROL_CAPTURE_GET, .place = place),
				  NULL, &fds))
			lines[place] = (struct line){ serial, owned_hide(fds.fd[0]) };
	}
}

static bool put(struct line *line, const struct msghdr *message)
{
	while (syscall(SYS_sendmsg, line->fd, message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
		if (errno != EAGAIN || line->is_stuck)
			return false;
		line->is_stuck = !syscall(SYS_ppoll, &(struct pollfd){ line->fd, POLLOUT }, 1,
					  &(struct timespec){ 1 }, NULL, 0);
	}
	line->is_stuck = false;
	return true;
}

void capture_send(struct fabric *fabric, struct capture_record *record, const struct iovec *payload,
		  uint32_t pieces)
{
	struct iovec parts[MAX_SGE + 1] = { { record, sizeof(*record) } };
	scoped_errno();

	for (uint32_t i = 0; i < pieces; i++)
		parts[i + 1] = payload[i];
	pthread_mutex_lock(&mutex);
	record->time_ns = os_wall_ns();
	for (uint32_t place = 0; place < MAX_CAPTURES; place++) {
		if (!lines[place].serial ||
		    !put(&lines[place],
			 &(struct msghdr){ .msg_iov = parts, .msg_iovlen = pieces + 1 }))
			fabric->captures[place].lost++;
	}
	pthread_mutex_unlock(&mutex);
}

void capture_send_from(struct session *session, struct capture_record *record,
		       const struct iovec *payload, uint32_t pieces)
{
	pthread_mutex_lock(&mutex);
	follow(session, true);
	pthread_mutex_unlock(&mutex);
	capture_send(session->fabric, record, payload, pieces);
}

void capture_send_mad(struct fabric *fabric, const struct address *address, uint16_t slid,
		      uint16_t pkey, const uint8_t *mad)
{
	static uint32_t psn;
	uint32_t qpn = mad_is_smp(mad) ? 0 : GSI_QPN;

	capture_send(fabric,
		     &(struct capture_record){ CAPTURE_PACKET,
					       { *address },
					       slid,
					       .packet = { BTH_UD | BTH_SEND_ONLY, .pkey = pkey,
							   .dest_qpn = qpn, .psn = psn++,
							   .qkey = qpn ? GSI_QKEY : 0,
							   .source_qpn = qpn } },
		     &(struct iovec){ (void *)mad, MAD_BYTES }, 1);
}

void capture_sweep(struct session *session)
{
	if (pthread_mutex_trylock(&mutex))
		return;
	follow(session, false);
	pthread_mutex_unlock(&mutex);
}

void capture_forget(void)
{
	memset(lines, 0, sizeof(lines));
	pthread_mutex_init(&mutex, NULL);
}

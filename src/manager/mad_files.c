#include "manager/mad_files.h"

#include "abi/umad.h"
#include "manager/ib/agents.h"
#include "manager/ib/dispatch.h"
#include "util/message.h"
#include "util/os.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#define MESSAGES_IN_A_TURN 64

/* For a program that does not read. Beyond this, what comes for it is dropped. */
#define MAX_QUEUED_BYTES (16 * MIB)

struct mad_file;

struct file_agent {
	struct mad_agent agent;
	struct mad_file *file; /* NULL if the place is free */
};

struct mad_file {
	struct watcher watcher;
	struct mad_files *files;
	struct view *view;
	uint32_t id, port;
	bool is_issm;
	struct file_agent agents[UMAD_MAX_AGENTS];
	struct list queue;
	size_t queued_bytes;
};

struct queued {
	struct list node;
	struct ib_user_mad_hdr header;
	uint8_t mad[];
};

static void flush(struct mad_file *file)
{
	list_for_each(struct queued, queued, &file->queue, node) {
		if (umad_put(file->watcher.fd, &queued->header, queued->mad) == -EAGAIN)
			return;
		file->queued_bytes -= queued->header.length;
		list_remove(&queued->node);
		free(queued);
	}
	watcher_set(file->files->epoll, &file->watcher, EPOLLIN);
}

static void receive(struct mad_agent *agent, const struct mad_address *address, const uint8_t *mad,
		    size_t length, int error)
{
	struct file_agent *own = container_of(agent, struct file_agent, agent);
	struct mad_file *file = own->file;
	const struct address *way = &address->way;
	struct ib_user_mad_hdr header = { .id = (uint32_t)(own - file->agents),
					  .status = (uint32_t)error,
					  .length = (uint32_t)(UMAD_HEADER_BYTES + length),
					  .qpn = htobe32(address->qpn),
					  .qkey = htobe32(address->qkey),
					  .lid = htobe16(way->dlid),
					  .sl = way->sl,
					  .path_bits = way->path_bits,
					  .grh_present = !way->lacks_grh,
					  .gid_index = address->gid_index,
					  .hop_limit = way->hop_limit,
					  .traffic_class = way->traffic_class,
					  .flow_label = htobe32(way->flow_label),
					  .pkey_index = address->pkey_index };

	if (!way->lacks_grh)
		memcpy(header.gid, &way->dgid, sizeof(header.gid));
	if (!file->queued_bytes && umad_put(file->watcher.fd, &header, mad) != -EAGAIN)
		return;

	struct queued *queued =
		file->queued_bytes < MAX_QUEUED_BYTES ? malloc(sizeof(*queued) + length) : NULL;

	if (!queued)
		return;
	queued->header = header;
	memcpy(queued->mad, mad, length);
	list_append(&file->queue, &queued->node);
	file->queued_bytes += header.length;
	watcher_set(file->files->epoll, &file->watcher, EPOLLIN | EPOLLOUT);
}

static void send_for(struct mad_file *file, const struct ib_user_mad_hdr *header)
{
	struct mad_address address = { .port = file->port,
				       .qpn = be32toh(header->qpn),
				       .qkey = be32toh(header->qkey),
				       .pkey_index = header->pkey_index,
				       .gid_index = header->gid_index,
				       .way = { .flow_label = be32toh(header->flow_label),
						.hop_limit = header->hop_limit,
						.traffic_class = header->traffic_class,
						.dlid = be16toh(header->lid),
						.sl = header->sl,
						.path_bits = header->path_bits,
						.lacks_grh = !header->grh_present } };

	memcpy(&address.way.dgid, header->gid, sizeof(header->gid));
	if (header->id < UMAD_MAX_AGENTS && file->agents[header->id].file)
		agent_send(file->files->management, &file->agents[header->id].agent, &address,
			   (const uint8_t *)(header + 1), header->length - UMAD_HEADER_BYTES,
			   (struct mad_patience){ header->timeout_ms, header->retries });
}

/* Returns 0, -EAGAIN if there is none, or another error if the program has closed the file. */
static int take_message(struct mad_file *file)
{
	union {
		struct ib_user_mad_hdr header;
		char bytes[UMAD_INLINE_BYTES];
	} start;
	struct message_fds fds;
	ssize_t length = message_receive(file->watcher.fd, &start, sizeof(start), &fds);

	/*
	 * A program that leaves with something unread resets the socket, which may still hold more.
	 */
	if (length == -ECONNRESET || length == -EMSGSIZE)
		return 0;
	if (length <= 0)
		return length ? (int)length : -EPIPE;
	if (fds.count && length == sizeof(start) && start.header.length > sizeof(start) &&
	    start.header.length <= UMAD_HEADER_BYTES + MAX_MESSAGE_MAD_BYTES) {
		struct ib_user_mad_hdr *whole = malloc(start.header.length);

		if (whole && !umad_take_rest(fds.fd[0], memcpy(whole, &start, sizeof(start))))
			send_for(file, whole);
		free(whole);
	} else if (length >= (ssize_t)(UMAD_HEADER_BYTES + RMPP_PAYLOAD)) {
		start.header.length = (uint32_t)length;
		send_for(file, &start.header);
	}
	message_close_fds(&fds);
	return 0;
}

static void remove_agent(struct mad_file *file, struct file_agent *agent)
{
	if (agent->file)
		agent_unregister(file->files->management, &agent->agent);
	agent->file = NULL;
}

static void destroy(struct mad_file *file)
{
	struct mad_files *files = file->files;

	for (size_t i = 0; i < UMAD_MAX_AGENTS; i++)
		remove_agent(file, &file->agents[i]);
	if (file->is_issm)
		management_set_sm(files->management, file->port, false);
	list_for_each(struct queued, queued, &file->queue, node)
		free(queued);
	watcher_set(files->epoll, &file->watcher, 0);
	os_close(&file->watcher.fd);
	table_remove(&files->files, file->id);
	views_release(files->views, file->view);
	free(file);
}

static void serve(struct mad_file *file, uint32_t most)
{
	struct management *management = file->files->management;
	int ret = 0;

	if (file->queued_bytes)
		flush(file);
	while (most-- && !(ret = take_message(file)))
		management_advance(management, management->now_ns);
	if (ret && ret != -EAGAIN)
		destroy(file);
}

static void on_ready(struct watcher *watcher)
{
	serve(container_of(watcher, struct mad_file, watcher), MESSAGES_IN_A_TURN);
}

/* What programs did before a call, such as sending or closing, must take effect before it. */
static void catch_up(struct mad_files *files)
{
	table_for_each(struct mad_file, file, &files->files)
		serve(file, UINT16_MAX);
}

int mad_files_open(struct mad_files *files, struct view *view, uint16_t port_id, bool is_issm,
		   uint32_t *id)
{
	uint32_t port = fabric_subnet_port(view->sysfs.fabric, port_id);
	int pair[2];

	catch_up(files);
	if (is_issm && subnet_get(view->sysfs.subnet, port, PORT_CAPABILITIES) & IBV_PORT_SM)
		return -EAGAIN;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
		return -errno;

	struct mad_file *file = calloc(1, sizeof(*file));
	int number = file ? table_add(&files->files, file, TABLE_CAPACITY) : -ENOMEM;

	if (number < 0) {
		free(file);
		os_close(&pair[0]);
		os_close(&pair[1]);
		return number;
	}
	*file = (struct mad_file){ { pair[0], 0, on_ready }, files, view, (uint32_t)number, port };
	list_init(&file->queue);
	view->holders++;

	int ret = watcher_set(files->epoll, &file->watcher, EPOLLIN);

	if (ret) {
		destroy(file);
		os_close(&pair[1]);
		return ret;
	}
	if ((file->is_issm = is_issm))
		management_set_sm(files->management, port, true);
	*id = file->id;
	return pair[1];
}

int mad_files_add_agent(struct mad_files *files, uint32_t id,
			const struct ib_user_mad_reg_req2 *request)
{
	bool is_of_smps = (request->mgmt_class | 0x80) == CLASS_SMP_DIRECTED;
	int number = 0;

	catch_up(files);

	struct mad_file *file = table_get(&files->files, id);

	if (!file)
		return -EPIPE;
	if (request->qpn > 1 || (request->mgmt_class && request->qpn == is_of_smps) ||
	    request->rmpp_version > 1)
		return -EINVAL;
	while (file->agents[number].file)
		if (++number == UMAD_MAX_AGENTS)
			return -ENOMEM;

	struct file_agent *agent = &file->agents[number];

	agent->agent = (struct mad_agent){ file->port,
					   request->mgmt_class,
					   request->mgmt_class_version,
					   request->oui,
					   { request->method_mask[0], request->method_mask[1] },
					   request->rmpp_version && !request->flags,
					   receive };

	int ret = agent_register(files->management, &agent->agent);

	agent->file = ret ? NULL : file;
	return ret ?: number;
}

int mad_files_remove_agent(struct mad_files *files, uint32_t id, uint32_t agent_id)
{
	catch_up(files);

	struct mad_file *file = table_get(&files->files, id);

	if (!file || agent_id >= UMAD_MAX_AGENTS || !file->agents[agent_id].file)
		return -EINVAL;
	remove_agent(file, &file->agents[agent_id]);
	return 0;
}

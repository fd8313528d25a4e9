#include "manager/views.h"

#include "ipc/control.h"
#include "manager/directory.h"
#include "manager/ib/dispatch.h"
#include "manager/topology.h"
#include "util/os.h"

#include <ctype.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

static void copy_port(struct port *port, const struct subnet *subnet)
{
	port->state = subnet_get(subnet, port->subnet_port, PORT_STATE);
	port->mtu = subnet_get(subnet, port->subnet_port, PORT_MTU);
	for (uint32_t i = 0; i < GID_TABLE_SIZE; i++)
		port->gids[i] = (struct gid_entry){ subnet_gid(subnet, port->subnet_port, i) };
	if (port->changes[CHANGE_STATE] % 2 == (port->state == IBV_PORT_ACTIVE))
		port->changes[CHANGE_STATE]++;
}

static void place(struct fabric *fabric, struct subnet *subnet, uint32_t index,
		  const struct subnet_node *node)
{
	struct device *device = &fabric->devices[index];

	if (fabric->settings.topology) {
		*device = (struct device){ 0 };
		memcpy(device->name, model_device_name(fabric->settings.model % MODELS, "0").text,
		       sizeof(device->name));
	}
	device->guid = htobe64(field_get64(node->info, NODE_GUID));
	device->port_count = node_port_count(node);
	for (uint32_t number = 1; number <= device->port_count; number++) {
		struct port *port = &device->ports[number - 1];

		strcpy(port->netdev,
		       fabric_is_cluster(fabric) &&
				       port_id(index, number) ==
					       host_first_port(fabric,
							       host_of_device(fabric, index))
			       ? CLUSTER_IPOIB_NAME
			       : "lo");
		port->subnet_port = node_port(node, number);
		subnet_end(subnet, port->subnet_port)->adapter_port = port_id(index, number);
		copy_port(port, subnet);
	}
	mark_raise(&fabric->device_end, index + 1);
}

/* Linux describes an adapter as "host mlx5_0". What can be no host's name leaves the default. */
static void name_host(struct fabric *fabric, uint32_t host, const struct subnet_node *node)
{
	static const char allowed[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
	const char *text = node->description[0] ? node->description : node->name;
	size_t length = strspn(text, allowed);
	char name[HOST_NAME_BYTES];

	snprintf(name, sizeof(name), "%.*s", (int)length, text);
	if (!isalpha((unsigned char)*name) || !strchr(" .", text[length]) ||
	    cluster_find_host(fabric, name) >= 0)
		for (uint32_t number = host; snprintf(name, sizeof(name), "host%u", number) &&
					     cluster_find_host(fabric, name) >= 0;)
			number++;
	memcpy(fabric->hosts[host].name, name, sizeof(name));
}

void views_place(struct fabric *fabric, struct subnet *subnet)
{
	bool names_hosts = fabric->settings.topology && fabric_is_cluster(fabric);

	for (uint32_t host = 0; names_hosts && host < fabric->settings.host_count; host++)
		fabric->hosts[host].name[0] = 0;
	for (uint32_t i = 0, device = 0; i < subnet->node_count && device < fabric->device_end;
	     i++) {
		if (!topology_takes_programs(&subnet->nodes[i]))
			continue;
		if (names_hosts)
			name_host(fabric, device, &subnet->nodes[i]);
		place(fabric, subnet, device++, &subnet->nodes[i]);
	}
}

/* Steps through the views that show a device: the whole one first. */
static struct view *next_view(struct views *views, uint32_t device, const struct view *last)
{
	if (!last && device_range_has(views->whole.sysfs.devices, device))
		return &views->whole;
	return last == views->of_device[device] ? NULL : views->of_device[device];
}

void views_show_port(struct views *views, uint16_t id)
{
	for (struct view *view = NULL; (view = next_view(views, port_id_device(id), view));)
		sysfs_update_port(&view->sysfs, id);
}

void views_update_port(struct views *views, uint32_t index, uint32_t changes)
{
	const struct sysfs *whole = &views->whole.sysfs;
	uint16_t id = subnet_end(whole->subnet, index)->adapter_port;
	struct port *port = fabric_port(whole->fabric, id);

	copy_port(port, whole->subnet);
	views_show_port(views, id);
	for (enum port_change change = CHANGE_GID; change < PORT_CHANGES; change++)
		port->changes[change] += changes >> change & 1;
}

void views_update_presence(struct views *views, uint32_t device)
{
	for (struct view *view = NULL; (view = next_view(views, device, view));)
		sysfs_update_presence(&view->sysfs, device);
}

static void take_description(struct views *views, struct view *view, uint32_t device,
			     enum model model)
{
	struct subnet_node *node = subnet_node_of(
		view->sysfs.subnet, fabric_subnet_port(view->sysfs.fabric, port_id(device, 1)));
	char text[NODE_DESCRIPTION_BYTES + 1];

	if (os_read_text(view->sysfs.directory_fd,
			 sysfs_description_path(&view->sysfs, model, device).text, text,
			 sizeof(text)) <= 0)
		return;
	*strchrnul(text, '\n') = 0;
	if (!management_describe_node(views->management, node, text))
		return;
	for (view = NULL; (view = next_view(views, device, view));)
		sysfs_update_description(&view->sysfs, device);
}

static void on_description(struct watcher *watcher)
{
	struct views *views = container_of(watcher, struct views, descriptions);
	struct inotify_event event;

	while (read(watcher->fd, &event, sizeof(event)) == sizeof(event))
		for (uint32_t device = 0; device < MAX_ADAPTERS; device++)
			for (struct view *view = NULL; (view = next_view(views, device, view));)
				for (enum model model = 0; model < MODELS; model++)
					if (view->watches[model][device % MAX_DEVICES] == event.wd)
						take_description(views, view, device, model);
}

int views_build(struct views *views, struct view *view, enum model model)
{
	struct sysfs *sysfs = &view->sysfs;
	char path[sizeof(struct sysfs_path) + 32];

	if (sysfs->has_tree[model])
		return 0;
	int ret = sysfs_build(sysfs, model);

	for (uint32_t device = sysfs->devices.first;
	     !ret && sysfs->subnet && device_range_has(sysfs->devices, device); device++) {
		snprintf(path, sizeof(path), "/proc/self/fd/%d/%s", sysfs->directory_fd,
			 sysfs_description_path(sysfs, model, device).text);
		view->watches[model][device % MAX_DEVICES] =
			inotify_add_watch(views->descriptions.fd, path, IN_CLOSE_WRITE);
	}
	return ret;
}

int views_open(struct views *views, struct management *management, int epoll)
{
	views->management = management;
	/* Without inotify, all that is lost is that descriptions cannot be changed. */
	if (management && (views->descriptions.fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) >= 0) {
		views->descriptions.ready = on_description;
		watcher_set(epoll, &views->descriptions, EPOLLIN);
	}
	return views_build(views, &views->whole, MODEL_SOFTHCA);
}

/* Returns the first device that a node or a host has, or -1. */
static int device_of(const struct views *views, uint32_t node)
{
	if (fabric_is_cluster(views->whole.sysfs.fabric))
		return (int)host_devices(views->whole.sysfs.fabric, node - 1).first;

	const struct subnet *subnet = views->whole.sysfs.subnet;
	uint16_t id = subnet_end(subnet, node_port(&subnet->nodes[node - 1], 1))->adapter_port;

	return id ? (int)port_id_device(id) : -1;
}

static bool is_adapter(const struct views *views, uint32_t node)
{
	const struct subnet *subnet = views->whole.sysfs.subnet;

	if (fabric_is_cluster(views->whole.sysfs.fabric))
		return node - 1 < views->whole.sysfs.fabric->settings.host_count;
	return subnet && node - 1 < subnet->node_count &&
	       topology_takes_programs(&subnet->nodes[node - 1]);
}

struct view *views_find(struct views *views, uint32_t node)
{
	if (!node)
		return &views->whole;
	return is_adapter(views, node) && device_of(views, node) >= 0
		       ? views->of_device[device_of(views, node)]
		       : NULL;
}

struct directory_name {
	char text[32];
};

static struct directory_name name_of(uint32_t node)
{
	struct directory_name name;

	snprintf(name.text, sizeof(name.text), NODE_DIRECTORY_PREFIX "%u", node);
	return name;
}

/* Places are taken in turn, so that what still names an old one seldom meets a new adapter. */
static int find_place(struct views *views, uint32_t node)
{
	struct fabric *fabric = views->whole.sysfs.fabric;
	struct subnet *subnet = views->whole.sysfs.subnet;

	for (uint32_t tries = 0; device_of(views, node) < 0 && tries < MAX_ADAPTERS; tries++) {
		uint32_t device = views->next_device++ % MAX_ADAPTERS;

		if (!fabric->devices[device].port_count)
			place(fabric, subnet, device, &subnet->nodes[node - 1]);
	}
	return device_of(views, node);
}

int views_hold(struct views *views, uint32_t node, struct view **result)
{
	const struct sysfs *whole = &views->whole.sysfs;
	struct view *view = views_find(views, node);

	if (!node || view) {
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): node 0 always has a view */
		(*result = view)->holders++;
		return 0;
	}
	if (!is_adapter(views, node))
		return -ENODEV;
	if (!(view = calloc(1, sizeof(*view))))
		return -ENOMEM;

	int device = find_place(views, node), ret = 0;

	if (device < 0) {
		free(view);
		return -EUSERS;
	}
	mkdirat(whole->directory_fd, name_of(node).text, 0700);
	*view = (struct view){ { os_open(whole->directory_fd, name_of(node).text,
					 O_RDONLY | O_DIRECTORY),
				 whole->fabric,
				 whole->subnet,
				 { (uint32_t)device,
				   fabric_is_cluster(whole->fabric) ? whole->devices.count : 1 } },
			       node,
			       1 };
	for (uint32_t i = 0; i < view->sysfs.devices.count; i++)
		views->of_device[(uint32_t)device + i] = view;
	*result = view;
	if (symlinkat("../" CONTROL_SOCKET_NAME, view->sysfs.directory_fd, CONTROL_SOCKET_NAME))
		ret = -errno;
	if (ret || (ret = views_build(views, view, MODEL_SOFTHCA)))
		views_release(views, view);
	return ret;
}

void views_release(struct views *views, struct view *view)
{
	if (--view->holders || view == &views->whole)
		return;

	uint32_t index = view->sysfs.devices.first;
	struct device *device = &view->sysfs.fabric->devices[index];

	while (!fabric_is_cluster(view->sysfs.fabric) &&
	       !device_range_has(views->whole.sysfs.devices, index) && device->port_count)
		subnet_end(view->sysfs.subnet, device->ports[--device->port_count].subnet_port)
			->adapter_port = 0;
	directory_empty(view->sysfs.directory_fd);
	os_close(&view->sysfs.directory_fd);
	unlinkat(views->whole.sysfs.directory_fd, name_of(view->node).text, AT_REMOVEDIR);
	while (device_range_has(view->sysfs.devices, index))
		views->of_device[index++] = NULL;
	free(view);
}

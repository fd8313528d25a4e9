/*
 * What programs see of a fabric: its own adapters, or that of one node of the subnet, or those of a
 * cluster's host. A node has a device and a directory only while something holds its view.
 */
#pragma once

#include "manager/ib/management.h"
#include "manager/sysfs/sysfs.h"
#include "manager/watcher.h"

struct view {
	struct sysfs sysfs;
	uint32_t node, holders;
	bool is_mounted;
	uint64_t shown_sum;		  /* see mounts.c */
	int watches[MODELS][MAX_DEVICES]; /* on each node_desc */
};

struct views {
	struct view whole;
	struct view *of_device[MAX_ADAPTERS];
	struct management *management;
	struct watcher descriptions;
	uint32_t next_device;
};

/* Gives the fabric's own adapters their nodes, before the subnet is brought up. */
void views_place(struct fabric *fabric, struct subnet *subnet);

/* Builds the whole view's tree. Without a subnet `management` is NULL. */
int views_open(struct views *views, struct management *management, int epoll);

/* Another model's tree is built only once a program asks for it. */
int views_build(struct views *views, struct view *view, enum model model);

/* `node` is as CONTROL_VIEW has it. The first returns NULL if nothing holds the view. */
struct view *views_find(struct views *views, uint32_t node);
int views_hold(struct views *views, uint32_t node, struct view **view);
void views_release(struct views *views, struct view *view);

/* Brings an adapter's port, and its files, up to date with the subnet. */
void views_update_port(struct views *views, uint32_t port, uint32_t changes);

/* Brings only its files up to date. */
void views_show_port(struct views *views, uint16_t id);

/* After a device has been removed, or has come back. */
void views_update_presence(struct views *views, uint32_t device);

/*
 * The segment that every member of a fabric maps: adapters, members and the few tables that they
 * share. Fields are the manager's to write unless a comment names another writer.
 */
#pragma once

#include "abi/counters.h"
#include "abi/injection.h"
#include "abi/interface.h"
#include "abi/link_type.h"
#include "abi/steering.h"
#include "util/reason.h"

#include <sys/uio.h>

#define MAX_DEVICES 16	  /* that one program sees */
#define MAX_ADAPTERS 1024 /* that programs use at one time, on the nodes of a subnet */
#define MAX_PORTS 4

#define MEMBER_BITS 10
#define MAX_MEMBERS (1U << MEMBER_BITS)
#define MAX_VISITORS 16384
#define ATOMIC_LOCKS 512
#define MAX_GROUPS 1024
#define MAX_GROUP_QPS 256

#define QPN_MASK 0xffffffU
#define QPN_MULTICAST 0xffffffU
#define QPN_BLOCK 1024U
#define QPN_BLOCKS ((QPN_MASK + 1) / QPN_BLOCK)

#define DEFAULT_PKEY 0xffff
#define PKEY_FULL_MEMBER 0x8000

/* The kinds of object that an adapter has a limited number of. */
enum resource {
	RESOURCE_PD,
	RESOURCE_AH,
	RESOURCE_MR,
	RESOURCE_MW,
	RESOURCE_CQ,
	RESOURCE_SRQ,
	RESOURCE_QP,
	RESOURCE_XRCD,
	RESOURCE_TD,
	RESOURCE_DM, /* counted in bytes */
	RESOURCE_RULE,
	RESOURCE_RSS_TABLE,
	RESOURCE_COUNTERS,
	RESOURCE_HAIRPIN,
	RESOURCE_KINDS
};

struct limits {
	uint32_t objects[RESOURCE_KINDS];
	uint32_t qp_wr, srq_wr, sge, inline_bytes, cqe, rd_atomic, completion_vectors;
	uint32_t tags, tag_ops, groups, group_qps, layout_entries;
};

/* Data that crossed a port, or that a queue pair moved. */
struct traffic {
	_Atomic uint64_t out_bytes, out_packets, in_bytes, in_packets;
};

/* For traffic that has one writer. */
static inline void traffic_count_out(struct traffic *traffic, uint64_t bytes)
{
	counter_add(&traffic->out_bytes, bytes);
	counter_add(&traffic->out_packets, 1);
}

/* What --summary shows. */
struct totals {
	_Atomic uint64_t bytes_out, bytes_in, operations, errors;
};

struct gid_entry {
	union ibv_gid gid; /* all zeros if the entry is empty */
	uint32_t ifindex;
};

/*
 * Each raises an asynchronous event. The count of CHANGE_STATE is odd while the port is not active.
 */
enum port_change {
	CHANGE_STATE,
	CHANGE_GID,
	CHANGE_LID,
	CHANGE_PKEY,
	CHANGE_SM,
	CHANGE_REGISTRATION,
	PORT_CHANGES
};

/* On InfiniBand, its state, MTU and GIDs are copies of what the subnet has. */
struct port {
	uint32_t state; /* enum ibv_port_state */
	uint32_t mtu;	/* enum ibv_mtu */
	uint8_t mac[6];
	char netdev[16];
	struct gid_entry gids[GID_TABLE_SIZE];
	uint32_t subnet_port;
	_Atomic bool is_cut;			/* by a fault, on Ethernet */
	_Atomic uint32_t changes[PORT_CHANGES]; /* raised after the change */
	/* Members add to these atomically. `retired` is what ended connections had moved. */
	struct traffic retired;
	_Atomic uint64_t qkey_violations, receive_drops;
	_Atomic uint64_t counters[COUNTERS];
};

struct device {
	char name[16];
	__be64 guid;
	uint32_t port_count;	 /* 0 if the place is free */
	_Atomic bool is_removed; /* by a fault */
	_Atomic bool has_guest;	 /* a virtual machine has it, and no program */
	struct port ports[MAX_PORTS];
};

static inline bool device_is_for_programs(const struct device *device)
{
	return !device->is_removed && !device->has_guest;
}

/* The devices that a program sees. */
struct device_range {
	uint32_t first, count;
};

static inline bool device_range_has(struct device_range range, uint32_t device)
{
	return device - range.first < range.count;
}

/* A process that has opened an adapter. Its ID is a serial number above its slot. */
struct member {
	/*
	 * The ID in the upper half. The lower half is a robust futex of the member's progress
	 * thread, so the kernel changes it the moment that the process exits or execs.
	 */
	_Atomic uint64_t presence;
	_Atomic uint64_t quiesces;  /* how many have begun; see hca/cached_key.h */
	_Atomic uint32_t visited;   /* set by any member that maps this one's arena */
	_Atomic bool has_taught;    /* the switch has learned an address from it */
	_Atomic uint32_t quiescing; /* threads that are in visit_quiesce_member() for it */
	bool has_proc_mem, has_process_vm;
	_Atomic pid_t own_pid; /* these two as it sees them, which it writes itself */
	_Atomic uint64_t pid_namespace;
	struct device_range devices;
	struct process process;		   /* as it was when it joined */
	uint32_t run;			   /* see ipc/debug_settings.h */
	_Atomic uint32_t one_shots_served; /* by its progress thread */
					   /* The member's, by device modulo MAX_DEVICES. */
	_Atomic uint32_t usage[MAX_DEVICES][RESOURCE_KINDS] CACHE_ALIGNED;
};

static inline uint32_t member_id_of(const struct member *member)
{
	return (uint32_t)(load_acquire(&member->presence) >> 32);
}

/* A thread that works on a member's memory; see visit.h. */
struct visitor {
	_Atomic uint64_t word;
	_Atomic uint32_t member_id; /* claimed by compare-and-swap; 0 if free */
	uint32_t proc_tid;	    /* the thread's name under its /proc/self/task */
	struct iovec parts[2];	    /* the local side of its copy by system call */

	/* The part of a long copy that it offers to its host; see mem/shared_copy.h. */
	struct shared_copy {
		_Atomic uint64_t state;
		uint64_t visit_word, at_host, at_visitor;
		uint32_t length;
		bool to_host;
	} shared_copy CACHE_ALIGNED;

	/* A copy that it asks its host to make; see mem/owner_copy.h. */
	struct owner_copy {
		_Atomic uint64_t state;
		uint64_t visit_word, address;
		uint32_t length;
		uint8_t kind;
		bool may_force;
	} owner_copy;
} CACHE_ALIGNED;

struct multicast_group {
	union ibv_gid gid;
	_Atomic uint32_t qp_count, end;
	_Atomic uint32_t qpns[MAX_GROUP_QPS]; /* 0 in an empty place */
};

#define FABRIC_NAME_MAX 48

enum memory_mode { MEMORY_AUTO, MEMORY_COPY };
enum sm_mode { SM_BUILTIN, SM_EXTERNAL };
enum path_mode { PATH_AUTO, PATH_WIRE };
enum on_off { ON, OFF };
enum mpa_mode { MPA_REVISION_2, MPA_REVISION_1 };

/* What a fabric is made with. Each enum's default is 0. */
struct fabric_settings {
	char name[FABRIC_NAME_MAX + 1];
	uint32_t device_count, port_count;
	uint32_t memory_mode, link, model, path, gso, mpa, mpa_crc, profile, sm;
	uint32_t host_count; /* 0 unless it is a cluster, each of whose hosts has `device_count` */
	uint64_t topology;   /* its fingerprint, or 0 if there is none */
	struct limits limits;
	char netdev[16]; /* empty if nothing listens on the network */
};

/* What carries a queue pair's messages, and why. A UD queue pair may use both ways. */
enum qp_path { QP_PATH_SHARED, QP_PATH_REMOTE, QP_PATH_ASKED, QP_PATH_LAST_WAY, QP_PATHS };

struct network {
	uint64_t namespace;
	uint32_t ifindex;   /* 0 without --netdev */
	uint16_t udp_port;  /* that every member receives on; 0 until one needs it */
	union ibv_gid self; /* where packets for this host go */
};

#define HOST_NAME_BYTES 64

/* A fabric that is no cluster has one, with no name. See abi/hosts.h. */
struct host {
	char name[HOST_NAME_BYTES];
	struct network network;
	_Atomic uint32_t side; /* the first of the hosts from which no fault has separated it */
	_Atomic uint32_t power_changes;		   /* odd while it is off */
	struct totals totals;			   /* members add to them */
	_Atomic uint64_t queue_drops, queue_marks; /* the switch writes these */
};

/* Why a queue pair is in error; see explain_leave(). Members write it. */
struct cause {
	_Atomic uint32_t qpn;
	char text[REASON_BYTES];
};

#define CAUSES 1024
#define MAX_RUNS 1024
#define MAX_CAPTURES 4

/* The programs of one `softhca run` that has faults, checks or a summary. */
struct run {
	_Atomic uint32_t id;	   /* its place is this modulo MAX_RUNS; 0 if free */
	_Atomic uint32_t findings; /* members add to it */
	_Atomic uint64_t matched[MAX_INJECTIONS / 64]; /* by ordinal; members set these */
	struct totals totals;			       /* members add to them */
};

#define SPINNERS 256

/* The thread that last polled in vain on a CPU; see hca/idle.c. Members write it. */
struct spinner {
	_Atomic uint64_t thread, seen_ns;
} CACHE_ALIGNED;

struct fabric {
	struct fabric_settings settings;
	uint64_t secret; /* shows that an envelope is from this fabric */
	uint32_t asymmetric_fences;
	uint32_t device_count;	      /* of a program that chooses no node */
	_Atomic uint64_t generation;  /* rises after any change to where packets go; never 0 */
	_Atomic uint32_t debug_flags; /* the faults, captures and trace; see abi/injection.h */
	_Atomic uint32_t device_end CACHE_ALIGNED, member_end, group_end, interface_end;
	_Atomic uint32_t guest_count;
	_Atomic uint32_t visitor_end, qpn_cursor, retirements; /* members raise these */
	/* The first rises with each change. A cluster's init sets the second to one more. */
	_Atomic uint32_t fault_changes, fault_changes_served;
	struct host hosts[MAX_HOSTS];
	struct device devices[MAX_ADAPTERS];
	struct member members[MAX_MEMBERS];
	struct visitor visitors[MAX_VISITORS];
	struct spinner spinners[SPINNERS];
	struct {
		_Atomic uint64_t holder;
	} CACHE_ALIGNED atomic_locks[ATOMIC_LOCKS];
	/* The owner's ID above its own number for the block; claimed by compare-and-swap. */
	_Atomic uint64_t qpn_blocks[QPN_BLOCKS];
	struct multicast_group groups[MAX_GROUPS];
	struct interface interfaces[MAX_INTERFACES];
	struct steering steering;
	struct cause causes[CAUSES];
	struct injections injections;
	struct run runs[MAX_RUNS];
	_Atomic uint32_t journal_serial; /* odd while there is a journal; see abi/journal.h */
	_Atomic uint32_t findings,
		stray_findings; /* all, and those of no run; members add to them */
	struct {
		_Atomic uint32_t serial; /* 0 if the place is free */
		_Atomic uint64_t lost;	 /* members add to it */
	} captures[MAX_CAPTURES];
};

#define fabric_for_each_interface(each, fabric)                                                \
	for (struct interface *each = (fabric)->interfaces;                                    \
	     (each) < (fabric)->interfaces + min_u64((fabric)->interface_end, MAX_INTERFACES); \
	     (each)++)

static inline const struct link_traits *fabric_link(const struct fabric *fabric)
{
	return &link_types[fabric->settings.link % LINK_TYPES];
}

static inline uint32_t member_slot(uint32_t member_id)
{
	return member_id % MAX_MEMBERS;
}

/* Names a port across the fabric. Port numbers start at 1, so no ID is 0. */
static inline uint16_t port_id(uint32_t device, uint32_t port_number)
{
	return (uint16_t)(device * MAX_PORTS + port_number);
}

static inline uint32_t port_id_device(uint16_t id)
{
	return (id - 1U) / MAX_PORTS % MAX_ADAPTERS;
}

static inline uint8_t port_id_number(uint16_t id)
{
	return (uint8_t)((id - 1U) % MAX_PORTS + 1);
}

static inline struct port *fabric_port(struct fabric *fabric, uint16_t id)
{
	return &fabric->devices[port_id_device(id)].ports[port_id_number(id) - 1];
}

static inline bool port_has_guest(const struct fabric *fabric, uint16_t id)
{
	return id && fabric->devices[port_id_device(id)].has_guest;
}

static inline uint32_t fabric_subnet_port(struct fabric *fabric, uint16_t id)
{
	return fabric_port(fabric, id)->subnet_port;
}

/* The ID of the member that holds the number's block, or 0. */
static inline uint32_t fabric_qpn_owner(struct fabric *fabric, uint32_t qpn)
{
	return (uint32_t)(load_acquire(&fabric->qpn_blocks[qpn / QPN_BLOCK % QPN_BLOCKS]) >> 32);
}

/* For a hash table. Processes number their queue pairs alike, each in a block of its own. */
static inline uint32_t qpn_place(uint32_t qpn)
{
	return qpn ^ qpn / QPN_BLOCK * 37;
}

static inline uint32_t mtu_shift(uint32_t mtu)
{
	return mtu + 7;
}

/* Returns the index of `gid` in the port's table, or -1. */
int port_find_gid(const struct port *port, const union ibv_gid *gid);

/* The path between two members, which both find alike. The second ID may be 0, for nobody. */
enum qp_path fabric_path_between(const struct fabric *fabric, uint32_t first_id,
				 uint32_t second_id);

struct gid_entry fabric_gid(const struct fabric *fabric, const struct port *port, uint32_t index);

/* Returns the group if it has queue pairs attached, else NULL. */
struct multicast_group *fabric_find_group(struct fabric *fabric, const union ibv_gid *gid);

/* How many objects of a kind all members together hold on a device. */
uint64_t fabric_usage(struct fabric *fabric, uint32_t device, enum resource kind);

const char *resource_name(enum resource kind);
const char *qp_type_name(unsigned type);
const char *qp_state_name(enum ibv_qp_state state);

/* Options, from the command line and from the environment. One table describes them all. */
#pragma once

#include "abi/model.h"
#include "manager/settings.h"

enum option_id {
	OPTION_FABRIC,
	OPTION_LINK,
	OPTION_MODEL,
	OPTION_NETDEV,
	OPTION_DEVICES,
	OPTION_PORTS,
	OPTION_PATH,
	OPTION_MEMORY,
	OPTION_GSO,
	OPTION_MPA,
	OPTION_MPA_CRC,
	OPTION_PROFILE,
	OPTION_SM,
	OPTION_SETTINGS, /* this and those after it name something, and are no setting */
	OPTION_TOPOLOGY,
	OPTION_NODE,
	OPTION_FAULT,
	OPTION_FAULT_PLAN,
	OPTION_SEED,
	OPTION_EXPLAIN,
	OPTION_MEMLOCK,
	OPTION_CHECK,
	OPTION_CHECK_SKIP,
	OPTION_SUPPRESSIONS,
	OPTION_CHECK_ALL,
	OPTION_CAPTURE,
	OPTION_TRACE,
	OPTION_FINDINGS_JSON,
	OPTION_SUMMARY,
	OPTION_SUMMARY_JSON,
	OPTION_REQUIRE_TRAFFIC,
	OPTION_SYSFS,
	OPTION_HOSTS,
	OPTION_LINK_RATE,
	OPTION_LINK_DELAY,
	OPTION_LINK_QUEUE,
	OPTION_LINK_MARK,
	OPTION_JSON,
	OPTION_CHANNELS,
	OPTION_DAEMON,
	OPTION_NAME,
	OPTION_PKEY,
	OPTION_QKEY,
	OPTION_IDS
};

#define OPTION_BIT(id) (1ULL << (id))
#define FABRIC_OPTIONS (OPTION_BIT(OPTION_FAULT) - 1)
#define NAMING_OPTIONS (OPTION_BIT(OPTION_FABRIC) | OPTION_BIT(OPTION_LINK))
#define UP_OPTIONS (OPTION_BIT(OPTION_EXPLAIN) - 1)
#define ENV_OPTIONS (OPTION_BIT(OPTION_CAPTURE) - 1)
#define RUN_OPTIONS (OPTION_BIT(OPTION_HOSTS) - 1)
#define CLUSTER_OPTIONS (OPTION_BIT(OPTION_JSON) - 1)
#define MANAGER_OPTIONS (FABRIC_OPTIONS | OPTION_BIT(OPTION_HOSTS))
#define TOTALS_OPTIONS (OPTION_BIT(OPTION_SYSFS) - OPTION_BIT(OPTION_SUMMARY))
#define SHAPING_OPTIONS (OPTION_BIT(OPTION_JSON) - OPTION_BIT(OPTION_LINK_RATE))
#define NIC_OPTIONS (FABRIC_OPTIONS | OPTION_BIT(OPTION_CHANNELS) | OPTION_BIT(OPTION_DAEMON))
#define VFIO_OPTIONS                                                              \
	((UP_OPTIONS & ~OPTION_BIT(OPTION_MEMORY)) | OPTION_BIT(OPTION_EXPLAIN) | \
	 OPTION_BIT(OPTION_CAPTURE) | OPTION_BIT(OPTION_TRACE) | TOTALS_OPTIONS | \
	 OPTION_BIT(OPTION_PKEY))
#define TAP_OPTIONS (NIC_OPTIONS | OPTION_BIT(OPTION_NAME))
#define IPOIB_OPTIONS (TAP_OPTIONS | OPTION_BIT(OPTION_PKEY) | OPTION_BIT(OPTION_QKEY))
/* Beside a command's options: what follows its first argument is another program's. */
#define OPTIONS_COME_FIRST OPTION_BIT(OPTION_IDS)

#define NO_IWARP_ON_MLX5 "a ConnectX has no iWARP, so --model mlx5 needs --link roce or ib"

#define MAX_REPEATS 64

/* Of each of a cluster's links. What is 0 is not limited, or not done. */
struct link_shape {
	uint64_t bits_per_s, delay_ns, queue_bytes, mark_bytes;
};

struct options {
	struct fabric_settings settings; /* with defaults for what was left out */
	uint64_t given;			 /* OPTION_BIT() of each */
	const char *settings_file, *topology_file, *node;
	const char *faults[MAX_REPEATS + 1],
		*suppression_files[MAX_REPEATS + 1]; /* NULL ends each */
	char *suppressed; /* what those files have, or NULL; see ipc/suppressions.h */
	const char *fault_plan, *skipped_checks, *capture_file, *summary_file;
	const char *trace_file, *findings_file;
	struct link_shape shape;
	uint64_t seed; /* random unless it was given */
	int subnet_fd; /* built from the topology, or -1 */
	uint32_t channels, pkey, qkey;
	char interface[16];
	bool wants_help;
	bool has_own_adapter; /* the program does, and needs no library */
	char **words;	      /* from the command's name on */
	char **arguments;     /* what follows the options */
};

/*
 * Parses a command's name and the words after it, taking the options in `allowed`, and moves
 * the arguments to the end. Returns false after reporting what is wrong.
 */
bool options_parse(struct options *options, uint64_t allowed, char **words);

/* Returns false, after reporting it, if an option that was given contradicts the fabric. */
bool options_agree(const struct options *options, const struct fabric *fabric);

/* Sets the limits from the profile and the settings file. Returns false after reporting. */
bool options_read_limits(struct options *options);

void options_print_help(FILE *out, uint64_t allowed);

/* A setting as it is written on the command line. */
struct option_text {
	char text[FABRIC_NAME_MAX + 16];
};

struct option_text options_value(const struct fabric_settings *settings, enum option_id id);
const char *options_name(enum option_id id);
const char *options_variable(enum option_id id); /* or NULL */
bool options_takes_value(enum option_id id);

/*
 * Steps through the values that an option can have, if they are few. Returns NULL after the last.
 */
const char *options_choice(enum option_id id, size_t index);

/* Returns the allowed option that a word names, or OPTION_IDS. */
enum option_id options_find(const char *word, uint64_t allowed);

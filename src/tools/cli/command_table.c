#include "tools/cli/command_table.h"

#include "tools/cli/capture.h"
#include "tools/cli/commands.h"
#include "tools/cli/fault.h"

const struct command commands[] = {
	{ "run", command_run, RUN_OPTIONS | OPTIONS_COME_FIRST, "[--] [PROGRAM [ARGUMENT...]]",
	  "Run a program, or a shell, with an RDMA adapter" },
	{ "cluster", command_cluster, CLUSTER_OPTIONS | OPTIONS_COME_FIRST,
	  "[--] [PROGRAM [ARGUMENT...]]",
	  "Run a program, or a shell, on the first of several hosts" },
	{ "on", command_cluster, OPTION_BIT(OPTION_FABRIC) | OPTIONS_COME_FIRST,
	  "HOST [COMMAND...]", "Run a command, or a shell, on a host of the cluster" },
	{ "up", command_up, UP_OPTIONS, NULL, "Keep a fabric alive without a program" },
	{ "down", command_down, NAMING_OPTIONS, NULL, "End a fabric" },
	{ "env", command_env, ENV_OPTIONS, NULL,
	  "Start a fabric as 'up' does, and print the exports that attach to it" },
	{ "status", command_status, NAMING_OPTIONS | OPTION_BIT(OPTION_JSON), NULL,
	  "Show devices, ports, processes, queue pairs and regions" },
	{ "why", command_why, NAMING_OPTIONS | OPTION_BIT(OPTION_JSON), NULL,
	  "Say which processes hang, and why" },
	{ "top", command_top, NAMING_OPTIONS, NULL, "Show live rates, retries and errors" },
	{ "fault", command_fault,
	  NAMING_OPTIONS | OPTION_BIT(OPTION_FAULT_PLAN) | OPTION_BIT(OPTION_SEED), "FAULT...",
	  "Inject faults into a running fabric, or clear them" },
	{ "capture", command_capture, FABRIC_OPTIONS, "FILE",
	  "Write a fabric's packets as pcapng; - is stdout" },
	{ "ipoib", command_nic, IPOIB_OPTIONS, "[DEVICE[:PORT]]",
	  "Make an IP interface, ib0, on an InfiniBand port" },
	{ "tap", command_nic, TAP_OPTIONS, "[DEVICE[:PORT]]",
	  "Make an interface, tap0, that joins the kernel to raw Ethernet" },
	{ "hairpin", command_nic, NIC_OPTIONS, "FROM[:PORT] TO[:PORT] [FIELD=VALUE...]",
	  "Forward matching frames from one adapter to another" },
	{ "vfio-user", command_vfio_user, VFIO_OPTIONS, "SOCKET [DEVICE]",
	  "Serve an adapter to a virtual machine, as a ConnectX-5" },
	{ "doctor", command_doctor, 0, "[PROGRAM...]",
	  "Show what this host allows, what that costs, and the fix" },
	{ "complete", command_complete, OPTIONS_COME_FIRST, "WORD...", NULL },
	{ MANAGER_COMMAND, attach_become_manager, MANAGER_OPTIONS, "DIRECTORY", NULL },
	{ NULL },
};

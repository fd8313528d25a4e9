/* A queue pair's context, as the attributes of the verbs. */
#pragma once

#include "mlx5/command.h"
#include "mlx5/rings.h"

#define QPC_AT 0x18
enum {
	QPC_STATE = FIELD(0x0, 4),
	QPC_ST = FIELD(0x8, 8),
	QPC_PM_STATE = FIELD(0x13, 2),
	QPC_WQ_SIGNATURE = FIELD(0x20, 1),
	QPC_BLOCK_LB_MC = FIELD(0x21, 1),
	QPC_DRAIN_SIGERR = FIELD(0x25, 1),
	QPC_PD = FIELD(0x28, 24),
	QPC_MTU = FIELD(0x40, 3),
	QPC_LOG_MSG_MAX = FIELD(0x43, 5),
	QPC_LOG_RQ_SIZE = FIELD(0x49, 4),
	QPC_LOG_RQ_STRIDE = FIELD(0x4d, 3),
	QPC_NO_SQ = FIELD(0x50, 1),
	QPC_LOG_SQ_SIZE = FIELD(0x51, 4),
	QPC_ULP_STATELESS_OFFLOAD_MODE = FIELD(0x5c, 4),
	QPC_UAR_PAGE = FIELD(0x68, 24),
	QPC_SEND_DBR_MODE = FIELD(0x80, 2),
	QPC_USER_INDEX = FIELD(0x88, 24),
	QPC_LOG_PAGE_SIZE = FIELD(0xa3, 5),
	QPC_REMOTE_QPN = FIELD(0xa8, 24),
	QPC_LOG_SRA_MAX = FIELD(0x388, 3),
	QPC_RETRY_COUNT = FIELD(0x38d, 3),
	QPC_RNR_RETRY = FIELD(0x390, 3),
	QPC_NEXT_SEND_PSN = FIELD(0x3c8, 24),
	QPC_LOG_NUM_DCI_STREAM_CHANNELS = FIELD(0x3e4, 4),
	QPC_CQN_SND = FIELD(0x3e8, 24),
	QPC_LOG_NUM_DCI_ERRORED_STREAMS = FIELD(0x404, 4),
	QPC_DETH_SQPN = FIELD(0x408, 24),
	QPC_LOG_RRA_MAX = FIELD(0x488, 3),
	QPC_RRE = FIELD(0x490, 1),
	QPC_RWE = FIELD(0x491, 1),
	QPC_RAE = FIELD(0x492, 1),
	QPC_PAGE_OFFSET = FIELD(0x494, 6),
	QPC_MIN_RNR_NAK = FIELD(0x4a3, 5),
	QPC_NEXT_RCV_PSN = FIELD(0x4a8, 24),
	QPC_XRCD = FIELD(0x4c8, 24),
	QPC_CQN_RCV = FIELD(0x4e8, 24),
	QPC_DBR_ADDR = FIELD(0x500, 64),
	QPC_Q_KEY = FIELD(0x540, 32),
	QPC_RQ_TYPE = FIELD(0x565, 3),
	QPC_SRQN_RMPN_XRQN = FIELD(0x568, 24),
	QPC_HW_SQ_WQEBB_COUNTER = FIELD(0x5a0, 16),
	QPC_SW_SQ_WQEBB_COUNTER = FIELD(0x5b0, 16),
	QPC_DBR_UMEM_ID = FIELD(0x720, 32),
};

/* The values of `st` that only a guest may give. */
enum { SERVICE_XRC = 3, SERVICE_QP0 = 7, SERVICE_QP1 = 8, SERVICE_UMR = 0xc };

/* The type for a context, or 0 if the device has none such. */
enum ibv_qp_type qpc_type(const uint8_t *qpc, bool is_guests);

/* Every change of state. Its opcode says which. */
command_handler qpc_modify;
command_handler qpc_query;

#include "mlx5/wqe.h"

#include "hca/address.h"
#include "hca/cqe.h"
#include "hca/indirect.h"
#include "hca/sq_post.h"
#include "mlx5/umr.h"
#include "proto/fields.h"

/* An address vector. Its second part is there only if it says that it is extended. */
#define AV_BYTES 16
#define AV_EXTENSION_BYTES 32
#define AV_GID_AT 32
enum {
	AV_KEY = FIELD(0x0, 64),
	AV_Q_KEY = FIELD(0x0, 32),
	AV_EXTENDED = FIELD(0x40, 1),
	AV_QPN = FIELD(0x48, 24),
	AV_SL = FIELD(0x64, 4),
	AV_PATH_BITS = FIELD(0x69, 7),
	AV_LID = FIELD(0x70, 16),
	AV_TRAFFIC_CLASS = FIELD(0xd0, 8),
	AV_HOP_LIMIT = FIELD(0xd8, 8),
	AV_GRH = FIELD(0xe1, 1),
	AV_GID_INDEX = FIELD(0xe4, 8),
	AV_FLOW_LABEL = FIELD(0xec, 20),
};

#define ETH_HEADERS_AT 14
enum {
	ETH_CHECKSUMS = FIELD(0x20, 2),
	ETH_MSS = FIELD(0x30, 16),
	ETH_INSERTS_VLAN = FIELD(0x60, 1),
	ETH_HEADER_BYTES = FIELD(0x66, 10)
};

/* The modifier of a masked atomic gives its size. */
enum { MASKED_4_BYTES = 8, MASKED_8_BYTES = 9 };

static const struct {
	const char *name;
	uint8_t opcode;
} operations[] = {
	[WQE_NOP] = { "NOP", WR_OF_RING },
	[WQE_SEND_INVALIDATE] = { "SEND_INVAL", IBV_WR_SEND_WITH_INV },
	[WQE_RDMA_WRITE] = { "RDMA_WRITE", IBV_WR_RDMA_WRITE },
	[WQE_RDMA_WRITE_IMMEDIATE] = { "RDMA_WRITE_IMM", IBV_WR_RDMA_WRITE_WITH_IMM },
	[WQE_SEND] = { "SEND", IBV_WR_SEND },
	[WQE_SEND_IMMEDIATE] = { "SEND_IMM", IBV_WR_SEND_WITH_IMM },
	[WQE_LSO] = { "TSO", IBV_WR_TSO },
	[WQE_RDMA_READ] = { "RDMA_READ", IBV_WR_RDMA_READ },
	[WQE_COMPARE_SWAP] = { "ATOMIC_CS", IBV_WR_ATOMIC_CMP_AND_SWP },
	[WQE_FETCH_ADD] = { "ATOMIC_FA", IBV_WR_ATOMIC_FETCH_AND_ADD },
	[WQE_MASKED_COMPARE_SWAP] = { "ATOMIC_MASKED_CS", WR_MASKED_CMP_AND_SWP },
	[WQE_MASKED_FETCH_ADD] = { "ATOMIC_MASKED_FA", WR_MASKED_FETCH_AND_ADD },
	[WQE_SET_PSV] = { "SET_PSV", WR_OF_RING },
	[WQE_UMR] = { "UMR", WR_OF_RING },
	[WQE_MMO] = { "MMO", WR_OF_RING },
};

static COLD enum ibv_wc_status explain_control(const struct fw_qp *qp, const struct wqe *wqe)
{
	const struct control_segment *control = &wqe->control;
	uint32_t index = field_get(control->index, FIELD(0, 16)),
		 qpn = field_get(control->qpn, FIELD(0, 24));

	if (!wqe->length)
		return malformed("ctrl.ds is 0, and must count the control segment too");
	if (control->opcode >= ARRAY_SIZE(operations) || !operations[control->opcode].name)
		return malformed("ctrl.opcode is %#x, which the device does not have",
				 control->opcode);
	if (index != qp->fetched)
		return malformed(
			"ctrl.wqe_index is %u, but the WQE is at basic block %u of its queue",
			index, qp->fetched);
	if (qpn != qp->qp->qpn)
		return malformed("ctrl.qpn is %#x, but the WQE is in QP %#x", qpn, qp->qp->qpn);
	return malformed("ctrl.opcode is %s, which type %s does not have",
			 operations[control->opcode].name, qp_type_name(qp->qp->type));
}

static ALWAYS_INLINE bool control_is_good(const struct fw_qp *qp, const struct wqe *wqe)
{
	const struct control_segment *control = &wqe->control;

	return wqe->length && control->opcode < ARRAY_SIZE(operations) &&
	       operations[control->opcode].name &&
	       field_get(control->index, FIELD(0, 16)) == qp->fetched &&
	       field_get(control->qpn, FIELD(0, 24)) == qp->qp->qpn &&
	       request_is_offered(qp->qp->session, operations[control->opcode].opcode,
				  qp->qp->type);
}

static const uint8_t *take_address(const struct qp *qp, struct segments *segments,
				   struct address *address)
{
	const uint8_t *av = segments_take(segments, AV_BYTES, "address vector");
	bool is_extended = av && field_get(av, AV_EXTENDED);

	if (!av || (is_extended &&
		    !segments_take(segments, AV_EXTENSION_BYTES, "extended address vector")))
		return NULL;
	if (!is_extended && !qp->session->subnet)
		return refuse(
			NULL,
			"av.dqp_dct lacks its top bit, and RoCE needs an extended address vector");

	struct ibv_ah_attr attr = { .dlid = (uint16_t)field_get(av, AV_LID),
				    .sl = (uint8_t)field_get(av, AV_SL),
				    .src_path_bits = (uint8_t)field_get(av, AV_PATH_BITS),
				    .is_global = is_extended &&
						 (!qp->session->subnet || field_get(av, AV_GRH)),
				    .port_num = qp->attr.port_num };

	if (attr.is_global) {
		attr.grh = (struct ibv_global_route){ .flow_label = field_get(av, AV_FLOW_LABEL),
						      (uint8_t)field_get(av, AV_GID_INDEX),
						      (uint8_t)field_get(av, AV_HOP_LIMIT),
						      (uint8_t)field_get(av, AV_TRAFFIC_CLASS) };
		memcpy(&attr.grh.dgid, av + AV_GID_AT, sizeof(attr.grh.dgid));
	}
	return address_resolve(qp->object.context, &attr, address)
		       ? refuse(NULL, "in the address vector, %s", explain_reason())
		       : av;
}

/* Its inline headers are the start of the frame, or with TSO of each frame. */
static bool take_ethernet(struct segments *segments, struct request *request, struct ibv_sge *first)
{
	struct segments ahead = *segments;
	const uint8_t *eth = segments_take(&ahead, SEGMENT_BYTES, "Ethernet segment");
	uint16_t header_bytes = eth ? (uint16_t)field_get(eth, ETH_HEADER_BYTES) : 0;

	if (!eth || !segments_take(segments, ETH_HEADERS_AT + header_bytes,
				   "Ethernet segment with its inline_hdr_sz"))
		return false;
	if (field_get(eth, ETH_INSERTS_VLAN))
		return refuse(false, "eth.inline_hdr_sz asks to insert a VLAN tag, which the "
				     "device does not do");
	request->flags |= field_get(eth, ETH_CHECKSUMS) ? IBV_SEND_IP_CSUM : 0;
	if (request->opcode != IBV_WR_TSO) {
		*first = (struct ibv_sge){ (uintptr_t)eth + ETH_HEADERS_AT, header_bytes };
		request->num_sge = header_bytes > 0;
		return true;
	}
	request->datagram.header = eth + ETH_HEADERS_AT;
	request->datagram.header_bytes = header_bytes;
	request->datagram.mss = (uint16_t)field_get(eth, ETH_MSS);
	return (request->datagram.mss && header_bytes && header_bytes <= MAX_TSO_HEADER_BYTES) ||
	       refuse(false,
		      "TSO has an eth.mss of %u and an eth.inline_hdr_sz of %u, which must be 1 to "
		      "%u",
		      request->datagram.mss, header_bytes, MAX_TSO_HEADER_BYTES);
}

/* The segments that say where it goes. A DCI has one request at a time, and takes on its address.
 */
static NOINLINE bool take_destination(struct qp *qp, struct segments *segments,
				      struct request *request, struct ibv_sge *first)
{
	const uint8_t *at;

	if (qp->type == IBV_QPT_RAW_PACKET)
		return take_ethernet(segments, request, first);
	if (qp->type == IBV_QPT_XRC_SEND) {
		if ((at = segments_take(segments, SEGMENT_BYTES, "XRC segment")))
			request->remote.srqn = field_get(at, FIELD(8, 24));
		return at;
	}
	if (!(at = take_address(qp, segments,
				qp->type == QPT_DCI ? &qp->address : &request->datagram.address)))
		return false;
	if (qp->type == QPT_DCI) {
		request->remote.srqn = qp->attr.dest_qp_num = field_get(at, AV_QPN);
		qp->record->dc_key = field_get64(at, AV_KEY);
		return !qp->transport->retarget || !qp->transport->retarget(qp);
	}
	request->datagram.qpn = field_get(at, AV_QPN);
	request->datagram.qkey = field_get(at, AV_Q_KEY);
	if (qp->source == qp)
		return request->opcode != IBV_WR_TSO ||
		       refuse(false, "ctrl.opcode is TSO, which UD has only over an underlay");
	return segments_take(segments, SEGMENT_BYTES, "padding") &&
	       take_ethernet(segments, request, first);
}

/* Returns the size of its operands, or 0. */
static NOINLINE uint32_t take_atomic(struct segments *segments, struct request *request)
{
	bool is_masked = request_is_masked(request);
	bool is_add = request_is_add(request);
	uint8_t modifier = segments->wqe->control.modifier;
	uint32_t size = is_masked && modifier == MASKED_4_BYTES ? 4 : 8,
		 count = is_masked && !is_add ? 4 : 2;
	const uint8_t *at = segments_take(segments, (uint64_t)count * size, "atomic segment");
	uint64_t operands[4] = { 0 };

	if (is_masked && modifier != MASKED_4_BYTES && modifier != MASKED_8_BYTES)
		return refuse(
			0,
			"ctrl.opc_mod is %u, and a masked atomic takes %u for 4 bytes or %u for 8",
			modifier, MASKED_4_BYTES, MASKED_8_BYTES);
	if (!at)
		return 0;
	for (uint32_t i = 0; i < count; i++)
		operands[i] = size == 4 ? bytes_take(&at, 4) : bytes_take(&at, 8);
	request->remote.compare_add = operands[!is_add];
	request->remote.swap = operands[0];
	request->remote.compare_add_mask = operands[is_add ? 1 : 3];
	request->remote.swap_mask = operands[2];
	return size;
}

static ALWAYS_INLINE enum ibv_wc_status take_buffers(struct segments *segments,
						     struct request *request, struct ibv_sge *sges)
{
	uint32_t count = request->num_sge, inline_count = count, keyless_count = 0;
	uint64_t length = count ? sges->length : 0;

	while (segments->used < segments->wqe->length) {
		const uint8_t *at = segments->wqe->bytes + segments->used;
		struct ibv_sge sge = segment_buffer(at);

		if (unlikely(count == MAX_SGE))
			return malformed("the WQE has more than %u data segments", MAX_SGE);
		if (at[0] & SEGMENT_IS_INLINE >> 24) {
			sge = (struct ibv_sge){ (uintptr_t)at + sizeof(__be32),
						sge.length & ~SEGMENT_IS_INLINE };
			if (unlikely(!segments_take(segments, sizeof(__be32) + sge.length,
						    "inline data with its byte_count")))
				return refuse_as(IBV_WC_LOC_QP_OP_ERR);
			inline_count++;
		} else {
			segments->used += SEGMENT_BYTES;
			keyless_count += !sge.lkey;
		}
		length += sge.length;
		sges[count++] = sge;
	}
	if (unlikely(inline_count) && opcodes[request->opcode].fills_buffers)
		return malformed("a data segment is inline, and a %s must say where its reply goes",
				 opcodes[request->opcode].name);
	if (unlikely(keyless_count))
		return refuse(IBV_WC_LOC_PROT_ERR, "a data segment's lkey is 0");
	request->flags |= count && inline_count == count ? IBV_SEND_INLINE : 0;
	request->has_inline_parts = inline_count && inline_count < count;
	request->num_sge = (uint8_t)count;
	request->length = length > MAX_MESSAGE_BYTES ? UINT32_MAX : (uint32_t)length;
	return IBV_WC_SUCCESS;
}

static NOINLINE enum ibv_wc_status keep_for_later(const struct wqe *wqe, struct request *request)
{
	request->immediate = 0;
	if (wqe->control.opcode == WQE_NOP)
		return IBV_WC_SUCCESS;
	if (!(request->extra = malloc(sizeof(*wqe))))
		return malformed("there is no memory for the WQE");
	memcpy(request->extra, wqe, offsetof(struct wqe, bytes) + wqe->length);
	request->flags |= REQUEST_HAS_EXTRA;
	return IBV_WC_SUCCESS;
}

static ALWAYS_INLINE uint8_t send_flags(uint8_t flags)
{
	return (uint8_t)((flags & WQE_SIGNALLED ? IBV_SEND_SIGNALED : 0) |
			 (flags & WQE_SOLICITED ? IBV_SEND_SOLICITED : 0) |
			 (flags & WQE_FENCE ? IBV_SEND_FENCE : 0));
}

/* A load that is wider than the store before it would have to wait for that to retire. */
#define LOAD(type, at) __atomic_load_n((const type *)(const void *)(at), __ATOMIC_RELAXED)

ALWAYS_INLINE bool wqe_try_express(struct fw_qp *qp, const uint8_t *wqe, uint32_t limit)
{
	uint32_t what = be32toh(LOAD(__be32, wqe)),
		 where = be32toh(LOAD(__be32, wqe + offsetof(struct control_segment, qpn)));
	uint32_t opcode = what & UINT8_MAX, length = (where & WQE_SEGMENTS_MASK) * SEGMENT_BYTES;
	bool is_send = opcode == WQE_SEND || opcode == WQE_SEND_IMMEDIATE,
	     is_read = opcode == WQE_RDMA_READ;
	const uint8_t *remote = wqe + SEGMENT_BYTES,
		      *data = is_send ? remote : remote + SEGMENT_BYTES;

	if ((!is_send && !is_read && opcode != WQE_RDMA_WRITE) || qp->qp->type > IBV_QPT_UC ||
	    (uint16_t)(what >> 8) != qp->fetched || where >> 8 != qp->qp->qpn || length > limit)
		return false;

	struct request_head head = {
		operations[opcode].opcode,
		send_flags(LOAD(uint8_t, wqe + offsetof(struct control_segment, flags))),
		LOAD(__be32, wqe + offsetof(struct control_segment, immediate))
	};
	struct ibv_sge buffer = { (uintptr_t)data + sizeof(__be32), be32toh(LOAD(__be32, data)) };
	uint64_t data_bytes = SEGMENT_BYTES;

	if (buffer.length & SEGMENT_IS_INLINE) {
		buffer.length &= ~SEGMENT_IS_INLINE;
		data_bytes = is_read ? MAX_WQE_BYTES
				     : align_up(sizeof(__be32) + buffer.length, SEGMENT_BYTES);
		head.flags |= IBV_SEND_INLINE;
	} else {
		buffer.lkey = be32toh(LOAD(__be32, data + offsetof(struct data_segment, key)));
		buffer.addr = be64toh(LOAD(__be64, data + offsetof(struct data_segment, address)));
	}
	return (uint64_t)(data - wqe) + data_bytes == length &&
	       sq_try_express(qp->qp, (uint64_t)opcode << WR_ID_OPCODE_SHIFT | qp->fetched, head,
			      &buffer,
			      is_send ? (struct remote_address){ 0 }
				      : (struct remote_address){
						be64toh(LOAD(__be64, remote)),
						be32toh(LOAD(__be32, remote + sizeof(__be64))) });
}

enum ibv_wc_status wqe_decode(struct fw_qp *qp, const struct wqe *wqe, struct request *request,
			      struct ibv_sge sges[MAX_SGE])
{
	struct segments segments = { wqe, sizeof(wqe->control) };

	uint32_t atomic_bytes = 0;

	if (unlikely(!control_is_good(qp, wqe)))
		return explain_control(qp, wqe);
	*request = (struct request){ request->wr_id, sges,
				     .opcode = operations[wqe->control.opcode].opcode,
				     .flags = send_flags(wqe->control.flags),
				     .immediate = wqe->control.opcode == WQE_SEND_INVALIDATE
							  ? be32toh(wqe->control.immediate)
							  : wqe->control.immediate };
	if (unlikely(request->opcode == WR_OF_RING))
		return keep_for_later(wqe, request);
	if (qp->qp->type > IBV_QPT_UC && !take_destination(qp->qp, &segments, request, sges))
		return refuse_as(IBV_WC_LOC_QP_OP_ERR);
	if (opcodes[request->opcode].remote_access) {
		const uint8_t *at =
			segments_take(&segments, SEGMENT_BYTES, "remote address segment");

		if (unlikely(!at))
			return refuse_as(IBV_WC_LOC_QP_OP_ERR);
		request->remote.address = bytes_take(&at, sizeof(uint64_t));
		request->remote.rkey = bytes_take32(&at);
		if (unlikely(opcodes[request->opcode].remote_access == IBV_ACCESS_REMOTE_ATOMIC) &&
		    !(atomic_bytes = take_atomic(&segments, request)))
			return refuse_as(IBV_WC_LOC_QP_OP_ERR);
	}

	enum ibv_wc_status status = take_buffers(&segments, request, sges);

	if (unlikely(atomic_bytes) && !status && request->length != atomic_bytes)
		return refuse(IBV_WC_LOC_LEN_ERR, "an atomic has %u bytes, not %u", request->length,
			      atomic_bytes);
	return status;
}

/* ---- Those that send nothing ---- */

#define MMO_DMA 1
#define COPY_PIECE_BYTES 4096

static enum ibv_wc_status resolve(const struct qp *qp, struct ibv_sge buffer, bool is_written,
				  struct span *span)
{
	struct key_use use = request_key_use(qp->record->pd, is_written);
	enum key_verdict verdict = key_resolve(&qp->session->arena, use, buffer, span);

	if (!verdict)
		return IBV_WC_SUCCESS;
	key_explain(&qp->session->arena, verdict, use, buffer,
		    is_written ? "the destination's lkey" : "the source's lkey");
	return refuse_as(IBV_WC_LOC_PROT_ERR);
}

static enum ibv_wc_status copy_spans(struct session *session, struct span to, struct span from)
{
	uint8_t piece[COPY_PIECE_BYTES];

	if (!span_is_indirect(from) && !span_is_indirect(to)) {
		memmove(to_pointer(to.address), to_pointer(from.address), from.length);
		return IBV_WC_SUCCESS;
	}
	for (uint32_t left = from.length; left; left -= from.length) {
		to.length = from.length = (uint32_t)min_u64(left, sizeof(piece));
		if (indirect_pass_own(session, from, piece, false, NULL) ||
		    indirect_pass_own(session, to, piece, true, NULL))
			return refuse_as(IBV_WC_LOC_PROT_ERR);
		from.address += from.length;
		to.address += to.length;
	}
	return IBV_WC_SUCCESS;
}

static enum ibv_wc_status copy_memory(const struct qp *qp, struct segments *segments)
{
	const uint8_t *at = segments_take(segments, 3 * sizeof(struct data_segment),
					  "copy with its metadata, source and destination");
	struct span from, to;

	if (!at)
		return refuse_as(IBV_WC_LOC_QP_OP_ERR);
	if (segments->wqe->control.modifier != MMO_DMA)
		return malformed("ctrl.opc_mod is %u, and the only MMO is a copy, %u",
				 segments->wqe->control.modifier, MMO_DMA);

	struct ibv_sge source = segment_buffer(at + SEGMENT_BYTES),
		       destination = segment_buffer(at + (size_t)2 * SEGMENT_BYTES);

	if (source.length != destination.length || source.length > 1U << MAX_LOG_COPY)
		return refuse(IBV_WC_LOC_LEN_ERR,
			      "a copy's source has a byte_count of %u, and its destination of %u; "
			      "they must be equal, and up to 2^%u",
			      source.length, destination.length, MAX_LOG_COPY);

	struct visit *visit = visit_begin_at_home(qp->session);

	if (!visit)
		return malformed("the fabric has too many threads");

	enum ibv_wc_status status = resolve(qp, source, false, &from) ?: resolve(qp, destination, true, &to) ?: copy_spans(qp->session, to, from);

	visit_end(visit);
	return status;
}

/* A signature's seed is in its key too, so a PSV has nothing to keep. */
static enum ibv_wc_status set_psv(const struct fw_qp *qp, struct segments *segments)
{
	const uint8_t *at = segments_take(segments, SEGMENT_BYTES, "PSV segment");

	if (!at)
		return refuse_as(IBV_WC_LOC_QP_OP_ERR);
	return fw_at(qp->object.firmware, FW_PSV, field_get(at, FIELD(8, 24)))
		       ? IBV_WC_SUCCESS
		       : malformed("psv.psv_index is %#x, which is no PSV",
				   field_get(at, FIELD(8, 24)));
}

enum ibv_wc_status wqe_perform(struct fw_qp *qp, const struct wqe *wqe)
{
	struct segments segments = { wqe, sizeof(wqe->control) };

	if (wqe->control.opcode == WQE_UMR)
		return umr_perform(qp, &segments);
	return wqe->control.opcode == WQE_MMO ? copy_memory(qp->qp, &segments)
					      : set_psv(qp, &segments);
}

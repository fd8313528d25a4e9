#include "manager/cm/mpa_terms.h"

/* The peer leaves a depth to the programs. */
#define DEPTH_UNSTATED 0x3fff

#define READY_OFFERED (MPA_READY_WRITE | MPA_READY_READ)

static uint8_t bounded(const struct fabric *fabric, uint32_t depth)
{
	return (uint8_t)min_u64(depth, fabric->settings.limits.rd_atomic);
}

/* The cheapest of those offered. */
static uint8_t choose_ready(uint8_t offered)
{
	return offered & (uint8_t)-offered;
}

struct mpa_start mpa_make_request(const struct fabric *fabric,
				  const struct rdma_ucm_conn_param *param,
				  struct stream_terms *terms)
{
	bool is_enhanced = fabric->settings.mpa == MPA_REVISION_2;

	terms->is_initiator = true;
	terms->ird = bounded(fabric, param->responder_resources);
	terms->ord = bounded(fabric, param->initiator_depth);
	terms->has_crc = fabric->settings.mpa_crc == ON;
	terms->ready = is_enhanced ? READY_OFFERED : 0;
	return (struct mpa_start){ .wants_crc = terms->has_crc,
				   .revision = is_enhanced ? 2 : 1,
				   .is_enhanced = is_enhanced,
				   .ird = terms->ird,
				   .ord = terms->ord,
				   .ready = terms->ready,
				   .private_bytes = param->private_data_len,
				   .private_data = param->private_data };
}

bool mpa_can_serve(const struct mpa_start *request)
{
	return !request->wants_markers && (request->revision == 1 || request->revision == 2);
}

struct mpa_start mpa_make_reply(const struct fabric *fabric, const struct mpa_start *request,
				const struct rdma_ucm_conn_param *param, struct stream_terms *terms)
{
	if (param) {
		terms->ird = bounded(fabric, param->responder_resources);
		terms->ord = bounded(fabric, param->initiator_depth);
		if (request->is_enhanced)
			terms->ord = (uint8_t)min_u64(terms->ord, request->ird);
		terms->ready = choose_ready(request->ready);
	}
	terms->has_crc = request->wants_crc || fabric->settings.mpa_crc == ON;
	return (struct mpa_start){ .is_reply = true,
				   .rejects = !param,
				   .wants_crc = terms->has_crc,
				   .revision = request->revision == 1 ? 1 : 2,
				   .is_enhanced = request->is_enhanced,
				   .ird = terms->ird,
				   .ord = terms->ord,
				   .ready = terms->ready };
}

bool mpa_take_reply(const struct fabric *fabric, const struct mpa_start *reply,
		    struct stream_terms *terms)
{
	if (!mpa_can_serve(reply) || (reply->ready && !(reply->ready & terms->ready)))
		return false;
	terms->has_crc |= reply->wants_crc;
	terms->ready = choose_ready(reply->ready & terms->ready);
	if (!reply->is_enhanced)
		return true;
	terms->ord = (uint8_t)min_u64(terms->ord, reply->ird);
	if (reply->ord == DEPTH_UNSTATED)
		return true;
	terms->ird = (uint8_t)max_u64(terms->ird, bounded(fabric, reply->ord));
	return reply->ord <= terms->ird;
}

void mpa_describe_request(const struct fabric *fabric, const struct mpa_start *request,
			  struct rdma_ucm_conn_param *param)
{
	param->responder_resources =
		bounded(fabric, request->is_enhanced ? request->ord : DEPTH_UNSTATED);
	param->initiator_depth =
		bounded(fabric, request->is_enhanced ? request->ird : DEPTH_UNSTATED);
}

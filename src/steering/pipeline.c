#include "steering/pipeline.h"

static struct steering *steering(const struct pipeline *pipeline)
{
	return &pipeline->session->fabric->steering;
}

static COLD bool grow(struct pipeline *pipeline)
{
	uint32_t room = 2 * pipeline->pick_room + 8;
	struct pick *picks = reallocarray(pipeline->picks, room, sizeof(*picks));

	if (picks) {
		pipeline->picks = picks;
		pipeline->pick_room = room;
	}
	return picks;
}

/* A queue gets one copy, however many of its rules apply since the pick numbered `first`. */
static ALWAYS_INLINE void add_pick(struct pipeline *pipeline, uint32_t first, struct pick pick)
{
	for (uint32_t i = first; i < pipeline->pick_count; i++) {
		struct pick *other = &pipeline->picks[i];

		if (other->qpn == pick.qpn) {
			other->tag = other->tag ? other->tag : pick.tag;
			return;
		}
	}
	if (likely(pipeline->pick_count < pipeline->pick_room) || grow(pipeline))
		pipeline->picks[pipeline->pick_count++] = pick;
}

/* The records that an ended rule had may be another's by now. */
static bool is_in_force(const struct pipeline *pipeline, const struct choice *choice)
{
	atomic_thread_fence(memory_order_acquire);
	return load_relaxed(&steering(pipeline)->rules[choice->index].serial) == choice->serial;
}

static struct pick spread(const struct pipeline *pipeline, const struct choice *choice)
{
	const struct rss_record *rss =
		&steering(pipeline)->rss[(choice->rss - 1U) % MAX_RSS_RECORDS];
	const struct rss_table_record *table =
		&steering(pipeline)->tables[load_acquire(&rss->table) % MAX_RSS_TABLES];
	uint32_t last = (1U << min_u64(load_acquire(&table->log_size), MAX_RSS_TABLE_LOG)) - 1;
	uint32_t hash =
		toeplitz_hash(&rss->toeplitz, &pipeline->frame.key, load_relaxed(&rss->fields));
	uint32_t qpn = load_relaxed(&table->qpns[hash & last]);

	return (struct pick){ is_in_force(pipeline, choice) ? qpn : 0, choice->tag, hash };
}

static void apply_rules(struct pipeline *pipeline, uint32_t scope, bool only_sniffers)
{
	uint32_t first = pipeline->pick_count;
	uint32_t count =
		sorter_match(&pipeline->sorter, scope, &pipeline->frame.key, only_sniffers);

	for (uint32_t i = 0; i < count; i++) {
		const struct choice *choice = pipeline->sorter.matches[i];
		uint32_t qpn = choice->qpn;

		/* Only a hairpin can bring a frame back to its sender. */
		if (choice->loop_group == pipeline->loop_group && !pipeline->turned_ports)
			continue;
		pipeline->is_trapped |= choice->traps;
		if (choice->counts && is_in_force(pipeline, choice)) {
			pipeline->is_counted = true;
			steering(pipeline)->rules[choice->index].packets++;
			steering(pipeline)->rules[choice->index].bytes += pipeline->length;
		}

		struct pick pick = qpn && choice->rss ? spread(pipeline, choice)
						      : (struct pick){ qpn, choice->tag };

		if (pick.qpn)
			add_pick(pipeline, first, pick);
	}
}

void pipeline_enter_qp(struct pipeline *pipeline, uint32_t qpn, bool is_multicast)
{
	pipeline->frame.key.layers[OUTER].dst_mac[0] = is_multicast; /* where rules look for that */
	if (sorter_refresh(&pipeline->sorter, steering(pipeline)))
		apply_rules(pipeline, scope_of_qp(qpn), false);
	if (!pipeline->is_trapped)
		add_pick(pipeline, 0, (struct pick){ qpn });
}

static ALWAYS_INLINE void forward(struct pipeline *pipeline, uint16_t from, uint64_t ports)
{
	if (unlikely(!ports || !sorter_refresh(&pipeline->sorter, steering(pipeline))))
		return;

	const struct classifier *classifier = pipeline->sorter.classifier;

	if (unlikely(classifier->sniffed_ports & port_bit(from) & ~ports))
		apply_rules(pipeline, from, true);
	for (ports &= classifier->ports; ports; ports &= ports - 1)
		apply_rules(pipeline, (uint32_t)__builtin_ctzll(ports) + switch_first_port(from),
			    false);
}

void pipeline_transmit(struct pipeline *pipeline, uint16_t port)
{
	forward(pipeline, port,
		switch_send(pipeline->session, &pipeline->link, port, &pipeline->frame.key));
}

void pipeline_turn(struct pipeline *pipeline, uint16_t from, uint16_t to)
{
	pipeline->turned_ports |= port_bit(from);
	forward(pipeline, to,
		switch_find_ports(pipeline->session, to, &pipeline->frame.key,
				  pipeline->turned_ports));
}

void pipeline_fini(struct pipeline *pipeline)
{
	switch_leave(pipeline->session, &pipeline->link);
	sorter_fini(&pipeline->sorter);
	free(pipeline->picks);
}

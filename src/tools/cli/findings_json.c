#include "tools/cli/findings_json.h"

#include "ipc/debug_settings.h"
#include "tools/cli/inspect_process.h"

#define TEXT_OR_NULL(field) ((field)[0] ? inspect_text(field, sizeof(field)) : json_null())

static json_t *describe_stack(const struct stack_record *stack)
{
	json_t *frames = json_array();

	for (const struct frame_record *frame = stack->frames;
	     frame < stack->frames + min_u64(stack->count, MAX_FRAMES); frame++)
		json_array_append_new(
			frames,
			json_pack("{so so so so so}", "function", TEXT_OR_NULL(frame->function),
				  "file", TEXT_OR_NULL(frame->file), "line",
				  frame->line ? json_integer(frame->line) : json_null(), "object",
				  TEXT_OR_NULL(frame->object), "offset",
				  json_sprintf("0x%" PRIx64, frame->offset)));
	return frames;
}

static json_t *describe_finding(const struct finding_record *record)
{
	json_t *others = json_array();

	for (uint32_t i = 1; i < min_u64(record->stack_count, FINDING_STACKS); i++)
		json_array_append_new(
			others, json_pack("{so so}", "role", TEXT_OR_NULL(record->stacks[i].role),
					  "stack", describe_stack(&record->stacks[i])));
	return json_pack("{ss si so so so so}", "kind", check_name(record->kind % CHECK_KINDS),
			 "pid", (int)record->process.pid, "name",
			 TEXT_OR_NULL(record->process.name), "message", TEXT_OR_NULL(record->text),
			 "stack", describe_stack(record->stacks), "related", others);
}

json_t *findings_json(const struct journal_reader *reader, const struct run *run, uint64_t seed)
{
	const struct journal *journal = reader->journal;
	uint32_t end = journal->finding_count;
	json_t *findings = json_array();

	for (uint32_t place =
		     end - (uint32_t)min_u64(end - reader->first_finding, JOURNAL_FINDINGS);
	     place != end; place++) {
		const struct finding_record *record = &journal->findings[place % JOURNAL_FINDINGS];

		if (record->stamp == place + 1 && record->run == run->id)
			json_array_append_new(findings, describe_finding(record));
	}
	return json_pack("{sI sI so}", "count", (json_int_t)run->findings, "seed", (json_int_t)seed,
			 "findings", findings);
}

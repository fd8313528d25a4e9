#include "tools/cli/fault_spec.h"

#include "abi/fabric.h"
#include "util/os.h"
#include "util/text_number.h"

#define PLAN_VERSION 1
#define SEPARATORS " \t,;"

enum key {
	KEY_DEVICE,
	KEY_PROCESS,
	KEY_QP,
	KEY_OPCODE,
	KEY_NTH,
	KEY_CHANCE,
	KEY_AFTER,
	KEY_FOR,
	KEY_EVERY,
	KEY_ERRNO,
	KEYS
};

#define TAKES(key) (1U << KEY_##key)
#define AT_TIMES (TAKES(NTH) | TAKES(CHANCE) | TAKES(AFTER) | TAKES(FOR))
#define WHEN (AT_TIMES | TAKES(DEVICE))
#define OF_TRAFFIC (WHEN | TAKES(PROCESS) | TAKES(QP) | TAKES(OPCODE))

static const struct form {
	const char *name;
	enum value_kind value;
	uint32_t keys;
	enum ibv_event_type event;
} kinds[INJECTION_KINDS] = {
	[INJECT_DROP] = { "drop", VALUE_CHANCE, OF_TRAFFIC },
	[INJECT_DUPLICATE] = { "duplicate", VALUE_CHANCE, OF_TRAFFIC },
	[INJECT_REORDER] = { "reorder", VALUE_CHANCE, OF_TRAFFIC },
	[INJECT_CORRUPT] = { "corrupt", VALUE_CHANCE, OF_TRAFFIC },
	[INJECT_DELAY] = { "delay", VALUE_TIME, OF_TRAFFIC },
	[INJECT_RATE] = { "rate", VALUE_RATE, OF_TRAFFIC },
	[INJECT_STATUS] = { "status", VALUE_STATUS, OF_TRAFFIC },
	[INJECT_RNR] = { "rnr", VALUE_CHANCE, OF_TRAFFIC },
	[INJECT_VERB] = { "verb", VALUE_VERB, WHEN | TAKES(PROCESS) | TAKES(QP) | TAKES(ERRNO) },
	[INJECT_CM_REJECT] = { "cm-reject", VALUE_CHANCE, WHEN | TAKES(PROCESS) },
	[INJECT_CM_TIMEOUT] = { "cm-timeout", VALUE_CHANCE, WHEN | TAKES(PROCESS) },
	[INJECT_QP_ERROR] = { "qp-error", NO_VALUE, OF_TRAFFIC, IBV_EVENT_QP_FATAL },
	[INJECT_CQ_ERROR] = { "cq-error", NO_VALUE, OF_TRAFFIC, IBV_EVENT_CQ_ERR },
	[INJECT_EVENT] = { "event", VALUE_EVENT, OF_TRAFFIC },
	[INJECT_FATAL] = { "fatal", VALUE_TARGET, WHEN | TAKES(PROCESS), IBV_EVENT_DEVICE_FATAL },
	[INJECT_REMOVE] = { "remove", VALUE_TARGET, WHEN, IBV_EVENT_DEVICE_FATAL },
	[INJECT_LINK_DOWN] = { "link-down", VALUE_TARGET, WHEN },
	[INJECT_LINK_FLAP] = { "link-flap", VALUE_TARGET, WHEN | TAKES(EVERY) },
	[INJECT_LINK_UP] = { "link-up", VALUE_TARGET, TAKES(AFTER) | TAKES(DEVICE) },
	[INJECT_CUT] = { "cut", VALUE_HOSTS, AT_TIMES },
	[INJECT_SPLIT] = { "split", VALUE_HOSTS, AT_TIMES },
	[INJECT_HEAL] = { "heal", NO_VALUE, TAKES(AFTER) },
	[INJECT_POWER_OFF] = { "power-off", VALUE_HOSTS, AT_TIMES },
	[INJECT_POWER_ON] = { "power-on", VALUE_HOSTS, TAKES(AFTER) },
	[INJECT_CLEAR] = { "clear", NO_VALUE, TAKES(AFTER) },
}, keys[KEYS] = {
	[KEY_DEVICE] = { "device", VALUE_TARGET }, [KEY_PROCESS] = { "process", VALUE_PROCESS }, [KEY_QP] = { "qp", VALUE_QPN },
	[KEY_OPCODE] = { "opcode", VALUE_OPERATION }, [KEY_NTH] = { "nth", VALUE_NTH }, [KEY_CHANCE] = { "chance", VALUE_CHANCE },
	[KEY_AFTER] = { "after", VALUE_TIME }, [KEY_FOR] = { "for", VALUE_TIME }, [KEY_EVERY] = { "every", VALUE_TIME }, [KEY_ERRNO] = { "errno", VALUE_ERRNO },
};

struct parser {
	struct faults *faults;
	struct fault *fault; /* that takes the next filter, or NULL */
	struct text_error *error;
};

static const struct form *find_form(const struct form *forms, size_t count, const char *word)
{
	for (size_t i = 0; i < count; i++)
		if (fault_is_word(word, strcspn(word, "="), forms[i].name))
			return &forms[i];
	return NULL;
}

static bool take_value(struct parser *parser, const struct form *form, const char *word,
		       uint64_t *number)
{
	const char *equals = strchr(word, '=');
	char value[sizeof(parser->fault->target) + 1];

	snprintf(value, sizeof(value), "%s", equals ? equals + 1 : "");
	return fault_value_parse(form->value, value, parser->fault, number) ||
	       text_mistake(parser->error, "%s takes %s, not '%.60s'", form->name,
			    fault_value_hint(form->value), equals ? equals + 1 : "");
}

static bool wants_target(const struct parser *parser)
{
	return parser->fault && kinds[parser->fault->terms.kind].value == VALUE_TARGET &&
	       !parser->fault->target[0];
}

static bool end_fault(struct parser *parser)
{
	const struct fault *fault = parser->fault;
	const struct injection *terms = fault ? &fault->terms : NULL;

	parser->fault = NULL;
	if (!fault)
		return true;
	if (injection_has_link(terms->kind) && !strchr(fault->target, ':'))
		return text_mistake(parser->error,
				    "%s needs NODE:PORT, such as softhca0:1, not '%.60s'",
				    kinds[terms->kind].name, fault->target);
	if (injection_has_hosts(terms->kind) && !fault->target[0])
		return text_mistake(parser->error, "%s needs %s", kinds[terms->kind].name,
				    fault_value_hint(VALUE_HOSTS));
	if (terms->kind == INJECT_LINK_FLAP && terms->value < NS_PER_MS)
		return text_mistake(parser->error, "a link flaps every 1ms at most");
	if (terms->operations >> OPERATION_RECEIVE && terms->kind != INJECT_STATUS)
		return text_mistake(parser->error, "only status takes opcode=recv");
	if (terms->operations && injection_is_act(terms->kind) && !injection_has_trigger(terms))
		return text_mistake(parser->error, "%s takes opcode only with nth or chance",
				    kinds[terms->kind].name);
	return true;
}

static bool may_be_bare(const struct form *kind)
{
	return kind->value == NO_VALUE || kind->value == VALUE_CHANCE ||
	       kind->value == VALUE_TARGET || kind->value == VALUE_HOSTS;
}

static bool begin_fault(struct parser *parser, const struct form *form, const char *word)
{
	struct faults *faults = parser->faults;
	uint32_t kind = (uint32_t)(form - kinds);

	if (!end_fault(parser))
		return false;

	struct fault *each = faults->count < MAX_INJECTIONS
				     ? reallocarray(faults->each, faults->count + 1, sizeof(*each))
				     : NULL;

	if (!each)
		return text_mistake(parser->error, "there are more than %d faults", MAX_INJECTIONS);
	faults->each = each;
	parser->fault = &each[faults->count++];
	*parser->fault =
		(struct fault){ { kind, .aim.device = ANY_DEVICE,
				  .value = kind == INJECT_LINK_FLAP ? NS_PER_S : form->event,
				  .chance = CHANCE_ALWAYS, .error = ENOMEM } };
	return (may_be_bare(form) && !strchr(word, '=')) ||
	       take_value(parser, form, word, &parser->fault->terms.value);
}

static bool add_filter(struct parser *parser, const struct form *form, const char *word)
{
	struct injection *terms = &parser->fault->terms;
	enum key key = (enum key)(form - keys);
	uint64_t number = 0;

	if (!(kinds[terms->kind].keys >> key & 1))
		return text_mistake(parser->error, "%s does not take %s", kinds[terms->kind].name,
				    form->name);
	if (!take_value(parser, form, word, &number))
		return false;
	if (key == KEY_QP)
		terms->aim.qpn = (uint32_t)number;
	else if (key == KEY_OPCODE)
		terms->operations |= 1U << number % OPERATIONS;
	else if (key == KEY_AFTER)
		terms->after_ns = number;
	else if (key == KEY_FOR)
		terms->for_ns = max_u64(number, 1);
	else if (key == KEY_EVERY)
		terms->value = number;
	else if (key == KEY_ERRNO)
		terms->error = (int32_t)number;
	return true;
}

static bool take_word(struct parser *parser, const char *word)
{
	const struct form *kind = find_form(kinds, INJECTION_KINDS, word),
			  *key = find_form(keys, KEYS, word);
	bool is_good;

	if (kind)
		is_good = begin_fault(parser, kind, word);
	else if (key && parser->fault)
		is_good = add_filter(parser, key, word);
	else if (key)
		is_good = text_mistake(parser->error,
				       "'%.60s' is a filter, and must follow its fault", word);
	else if (parser->fault && injection_has_hosts(parser->fault->terms.kind) &&
		 !strchr(word, '='))
		is_good = fault_value_parse(VALUE_HOSTS, (char *)word, parser->fault, NULL) ||
			  text_mistake(parser->error,
				       "the list of hosts is too long; write FIRST..LAST");
	else if (wants_target(parser) && (!strchr(word, '=') || strchr(word, ':')))
		is_good = fault_value_parse(VALUE_TARGET, (char *)word, parser->fault, NULL) ||
			  text_mistake(parser->error, "'%.60s' is too long a name", word);
	else
		is_good = text_mistake(
			parser->error,
			"'%.60s' is no fault. The kinds are %s, and the filters device=, "
			"process=, qp=, opcode=, nth=, chance=, after= or for=",
			word, FAULT_FORMS);
	if (is_good && parser->fault) {
		char *text = parser->fault->terms.text;

		snprintf(text + strlen(text), INJECTION_TEXT_BYTES - strlen(text), "%s%s",
			 *text ? " " : "", word);
	}
	return is_good;
}

/* If a quotation starts here, steps past its opening mark and returns the closing one. */
static const char *open_quotation(const char **text, const char *end, bool starts_value)
{
	static const char *const marks[][2] = { { "\"", "\"" }, { "“", "”" }, { "”", "”" },
						{ "„", "“" },	{ "'", "'" }, { "‘", "’" },
						{ "’", "’" } };

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		size_t length = strlen(marks[i][0]);

		/* Any but the first could be a part of a name, as an apostrophe is. */
		if (!strncmp(*text, marks[i][0], length) &&
		    (!i || (starts_value && memmem(*text + length, (size_t)(end - *text) - length,
						   marks[i][1], strlen(marks[i][1]))))) {
			*text += length;
			return marks[i][1];
		}
	}
	return NULL;
}

static bool ends_in_number(const char *word)
{
	return strchr(word, '=') && isdigit((unsigned char)word[strlen(word) - 1]);
}

static bool is_its_unit(const char *word, const char *next)
{
	return ends_in_number(word) && fault_value_is_unit(next, strcspn(next, SEPARATORS "#\n"));
}

/* Copies the next word, without quotation marks, or spaces by its equals sign and before a unit. */
static const char *read_word(const char *text, const char *end, char *word, size_t size)
{
	const char *closing = NULL;
	size_t length = 0;

	for (*word = 0; text < end;) {
		const char *next = text + strspn(text, " \t");
		bool starts_value = !length || word[length - 1] == '=';

		if (closing && !strncmp(text, closing, strlen(closing))) {
			text += strlen(closing);
			closing = NULL;
		} else if (!closing && (closing = open_quotation(&text, end, starts_value))) {
			continue;
		} else if (!closing && next > text && next < end && length &&
			   (*next == '=' || starts_value || is_its_unit(word, next))) {
			text = next;
		} else if (!closing && strchr(SEPARATORS, *text) &&
			   !(*text == ',' && ends_in_number(word) &&
			     isdigit((unsigned char)text[1]))) {
			break;
		} else {
			word[length] = *text++;
			length += length + 1 < size;
			word[length] = 0;
		}
	}
	return text;
}

static bool take_version(struct parser *parser, const char *word)
{
	uint64_t number;

	return (strchr(word, '=') && text_number(strchr(word, '=') + 1, &number) &&
		number == PLAN_VERSION) ||
	       text_mistake(parser->error, "this softhca reads version=%d, not '%.60s'",
			    PLAN_VERSION, word);
}

static bool take_text(struct parser *parser, const char *text, const char *end)
{
	char word[2 * sizeof(parser->fault->target)] = "";

	while ((text += strspn(text, SEPARATORS)) < end && *text != '#') {
		text = read_word(text, end, word, sizeof(word));
		if (!(fault_is_word(word, strcspn(word, "="), "version") ? take_version
									 : take_word)(parser, word))
			return false;
	}
	return true;
}

bool fault_spec_parse_words(struct faults *faults, char *const *words, struct text_error *error)
{
	struct parser parser = { faults, NULL, error };

	for (; *words; words++) {
		bool is_whole = wants_target(&parser) &&
				injection_has_link(parser.fault->terms.kind) &&
				!strchr(*words, '=');
		const char *text = *words;
		char joined[256];

		if (words[1] && is_its_unit(text, words[1]) &&
		    (size_t)snprintf(joined, sizeof(joined), "%s %s", text, words[1]) <
			    sizeof(joined)) {
			text = joined;
			words++;
		}
		if (!(is_whole ? take_word(&parser, text)
			       : take_text(&parser, text, strchr(text, 0))))
			return false;
	}
	return end_fault(&parser);
}

bool fault_spec_parse_plan(struct faults *faults, const char *text, struct text_error *error)
{
	struct parser parser = { faults, NULL, error };

	for (error->line = 1; *text; error->line++) {
		const char *end = strchrnul(text, '\n');

		if (!take_text(&parser, text, end) || !end_fault(&parser))
			return false;
		text = end + (*end != 0);
	}
	return true;
}

bool fault_spec_suggest(size_t index, char *text, size_t size)
{
	for (size_t i = 0; i < INJECTION_KINDS + KEYS; i++) {
		bool is_key = i >= INJECTION_KINDS;
		const struct form *form = is_key ? &keys[i - INJECTION_KINDS] : &kinds[i];
		bool is_bare = !is_key && may_be_bare(form);
		const char *name;

		if (!index--)
			return snprintf(text, size, "%s%s", form->name, is_bare ? "" : "=");
		for (unsigned number = 0; !(name = fault_value_name(form->value, number)) || *name;
		     number++)
			if (name && !index--)
				return snprintf(text, size, "%s=%s", form->name, name);
	}
	return false;
}

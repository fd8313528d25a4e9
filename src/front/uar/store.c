#include "front/uar/store.h"

#if defined(__x86_64__)

#include "front/uar/jump.h"

#include <cpuid.h>

enum { REX_B = 1, REX_R = 4, REX_W = 8 };
enum { OPCODE_MOV = 0x89, ESCAPE = 0x0f, VEX_2 = 0xc5, VEX_3 = 0xc4 };

static const uint8_t *code_of(const ucontext_t *context)
{
	return to_pointer((uint64_t)context->uc_mcontext.gregs[REG_RIP]);
}

/* The ModRM byte, and what follows it. */
static uint32_t operand_bytes(const uint8_t *modrm)
{
	uint32_t mode = *modrm >> 6, has_sib = (*modrm & 7) == 4, base = modrm[has_sib] & 7;

	return 1 + has_sib + (mode == 1 ? 1 : mode == 2 || (!mode && base == 5) ? 4 : 0);
}

/* The stores of movups, movlps, movaps, movntps, movdqa, movq and movntdq, and their like. */
static bool stores_vector(uint8_t opcode, uint8_t prefix)
{
	return (opcode == 0x11 && prefix != 0xf3) || opcode == 0x13 || opcode == 0x29 ||
	       opcode == 0x2b || (prefix && (opcode == 0x7f || opcode == 0xd6 || opcode == 0xe7));
}

bool store_decode(const ucontext_t *context, struct store *store)
{
	static const uint8_t registers[] = { REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
					     REG_RSI, REG_RDI, REG_R8,	REG_R9,	 REG_R10, REG_R11,
					     REG_R12, REG_R13, REG_R14, REG_R15 };
	static const uint8_t vex_prefixes[] = { 0, 0x66, 0xf3, 0xf2 };
	const uint8_t *code = code_of(context), *at = code;
	uint8_t prefix = *at == 0x66 || *at == 0xf2 || *at == 0xf3 ? *at++ : 0;
	uint8_t rex = *at >> 4 == 4 ? *at++ : 0;
	bool is_vector = true;

	if (*at == VEX_2 || (*at == VEX_3 && (at[1] & 0x1f) == 1)) {
		rex = at[1] & 0x80 ? 0 : REX_R;
		at += *at == VEX_2 ? 2 : 3;
		prefix = vex_prefixes[at[-1] & 3];
	} else if (*at == ESCAPE) {
		at++;
	} else if (*at == OPCODE_MOV && rex & REX_W) {
		is_vector = false;
	} else {
		return false;
	}
	if (is_vector && !stores_vector(*at, prefix))
		return false;

	unsigned source = (*++at >> 3 & 7) | (rex & REX_R ? 8 : 0);

	store->length = (uint32_t)(at - code) + operand_bytes(at);
	store->value = (uint64_t)context->uc_mcontext.gregs[registers[source]];
	if (is_vector)
		memcpy(&store->value, &context->uc_mcontext.fpregs->_xmm[source],
		       sizeof(store->value));
	return true;
}

void store_skip(ucontext_t *context, const struct store *store)
{
	context->uc_mcontext.gregs[REG_RIP] += store->length;
}

uint64_t store_stack_pointer(const ucontext_t *context)
{
	return (uint64_t)context->uc_mcontext.gregs[REG_RSP];
}

/* In store_x86_64.S. */
void store_enter(void);

/* What that needs to know of the processor. */
__attribute__((used)) uint32_t store_state_bytes;
__attribute__((used)) bool store_sees_state_in_use;

static bool can_save_state(void)
{
	enum { LEAF_STATE = 0xd, HAS_XGETBV_1 = 1 << 2, HAS_LAHF = 1 };
	unsigned a = 0, b = 0, c = 0, d = 0;

	if (store_state_bytes)
		return true;
	if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) ||
	    !__get_cpuid(0x80000001, &a, &b, &c, &d) || !(c & HAS_LAHF))
		return false;
	__cpuid_count(LEAF_STATE, 1, a, b, c, d);
	store_sees_state_in_use = a & HAS_XGETBV_1;
	__cpuid_count(LEAF_STATE, 0, a, b, c, d);
	store_state_bytes = b;
	return true;
}

static uint8_t *append(uint8_t *at, const void *bytes, size_t length)
{
	return (uint8_t *)memcpy(at, bytes, length) + length;
}

#define APPEND(at, ...) \
	append(at, (const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))

/* For an instruction that ends with this distance. */
static uint8_t *append_distance(uint8_t *at, const void *target)
{
	int32_t distance = (int32_t)((intptr_t)target - (intptr_t)(at + sizeof(distance)));

	return append(at, &distance, sizeof(distance));
}

/* It leaves on the stack, below the red zone, what store_x86_64.S describes. */
static void write_trampoline(uint8_t *to, const uint8_t *code, uint32_t length)
{
	const void *constants[] = { code + length, (void *)store_enter };
	uint8_t *stored = to + TRAMPOLINE_BYTES - sizeof(constants), rex = code[0], modrm = code[2];

	append(stored, constants, sizeof(constants));
	to = APPEND(to, 0x48, 0x8d, 0x64, 0x24, 0x80);	      /* lea -128(%rsp), %rsp */
	to = append_distance(APPEND(to, 0xff, 0x35), stored); /* push where it goes on */
	to = APPEND(to, rex & REX_R ? 0x41 : 0x40, 0x50 | (modrm >> 3 & 7),
		    0x50);					      /* push the value, and %rax */
	to = APPEND(to, (uint8_t)(rex & ~REX_R), 0x8d, modrm & 0xc7); /* lea the address, %rax */
	to = append(to, code + 3, length - 3);
	to = append_distance(APPEND(to, 0xff, 0x15), stored + sizeof(void *)); /* call */
	to = APPEND(to, 0x58, 0x48, 0x8d, 0xa4, 0x24, 0x90, 0, 0,
		    0); /* pop %rax; lea 144(%rsp), %rsp */
	append_distance(APPEND(to, 0xe9), code + length);
}

static bool is_patchable(const uint8_t *code)
{
	uint8_t modrm = code[2];
	bool uses_rip = (modrm & 0xc7) == 5,
	     uses_rsp = (modrm & 7) == 4 && (code[3] & 7) == 4 && !(code[0] & REX_B);

	return (code[0] & 0xf8) == (0x40 | REX_W) && code[1] == OPCODE_MOV && !uses_rip &&
	       !uses_rsp;
}

bool store_try_patch(const ucontext_t *context)
{
	const uint8_t *code = code_of(context);

	jump_lock();

	/* Another thread may have patched it since it trapped. */
	bool is_patched = jump_is_at(code) ||
			  (is_patchable(code) && can_save_state() &&
			   jump_insert(code, 2 + operand_bytes(code + 2), write_trampoline));

	jump_unlock();
	return is_patched;
}

bool store_is_being_patched(const ucontext_t *context)
{
	jump_lock();

	bool is_patched = jump_is_at(code_of(context));

	jump_unlock();
	return is_patched;
}

void store_note_fork(void)
{
	jump_unlock();
}

#else

/* str and stur of a whole register, and stp of two, with no write-back. */
bool store_decode(const ucontext_t *context, struct store *store)
{
	uint32_t code = *(const uint32_t *)to_pointer(context->uc_mcontext.pc), source = code & 31;

	*store = (struct store){ source == 31 ? 0 : context->uc_mcontext.regs[source],
				 sizeof(code) };
	return (code & 0xffc00000) == 0xf9000000 || (code & 0xffc00400) == 0xf8000000 ||
	       (code & 0xffc00000) == 0xa9000000;
}

void store_skip(ucontext_t *context, const struct store *store)
{
	context->uc_mcontext.pc += store->length;
}

uint64_t store_stack_pointer(const ucontext_t *context)
{
	return context->uc_mcontext.sp;
}

/* Each store traps here. */
bool store_try_patch(UNUSED const ucontext_t *context)
{
	return false;
}

bool store_is_being_patched(UNUSED const ucontext_t *context)
{
	return false;
}

void store_note_fork(void)
{
}

#endif

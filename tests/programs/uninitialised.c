/*
 * For valgrind: the server uses fresh heap memory that each kind of request has filled. With the
 * argument "beyond" it also uses a byte that no message has reached, and with "freed" the client
 * sends from a block that it has freed.
 */
#include "../../examples/bugs/pair.h"

#define BYTES 65536
#define SENT 5

static struct ibv_mr *fresh(const struct self *self, unsigned access)
{
	struct ibv_mr *mr = ibv_reg_mr(self->pd, malloc(BYTES), BYTES, access);

	must(mr, "ibv_reg_mr");
	return mr;
}

static struct ibv_sge start_of(const struct ibv_mr *mr, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr, length, mr->lkey };
}

static void use(const struct ibv_mr *mr, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (((volatile char *)mr->addr)[i] == '!')
			puts("an exclamation mark");
}

static void serve(struct pair pair, const struct self *self, struct ibv_mr **mrs, const char *mode)
{
	struct remote remote = pair_share(pair, mrs[0]);

	post_receive(self, start_of(mrs[1], BYTES));
	post_receive(self, start_of(mrs[2], BYTES));
	pair_meet(pair);
	self_await(self);
	self_await(self);
	use(mrs[0], BYTES);
	use(mrs[1], strcmp(mode, "beyond") ? SENT : SENT + 1);
	use(mrs[2], BYTES);
	post_read(self, start_of(mrs[3], BYTES), remote.memory, remote.rkey);
	self_await(self);
	use(mrs[3], BYTES);
}

/* What it sends is not initialised either, as a structure's padding is not. */
static void call(struct pair pair, const struct self *self, struct ibv_mr **mrs, const char *mode)
{
	struct remote remote = pair_share(pair, mrs[0]);

	pair_meet(pair);
	post_write(self, start_of(mrs[1], BYTES), remote.memory, remote.rkey);

	struct ibv_sge message = start_of(mrs[2], SENT);

	if (!strcmp(mode, "freed")) {
		free(mrs[2]->addr);
		mrs[2]->addr = NULL;
	}
	post_send(self, message, 0);
	post_send(self, start_of(mrs[3], BYTES), 0);
	for (int completions = 0; completions < 3; completions++)
		self_await(self);
}

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = pair_open(pair);
	struct ibv_mr *mrs[] = { fresh(&self, ALL_ACCESS), fresh(&self, IBV_ACCESS_LOCAL_WRITE),
				 fresh(&self, IBV_ACCESS_LOCAL_WRITE),
				 fresh(&self, IBV_ACCESS_LOCAL_WRITE) };

	(pair.is_server ? serve : call)(pair, &self, mrs, argc > 1 ? argv[1] : "");
	pair_meet(pair);
	for (size_t i = 0; i < sizeof(mrs) / sizeof(struct ibv_mr *); i++) {
		void *memory = mrs[i]->addr;

		ibv_dereg_mr(mrs[i]);
		free(memory);
	}
	return pair_close(pair, &self);
}

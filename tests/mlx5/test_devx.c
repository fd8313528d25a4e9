/* The firmware's commands. Fields are given by the manual's offsets, in bits. */
#include "../behaviour/ether.h"
#include "direct.h"

#define COMMAND_BYTES 0x120

struct field {
	uint32_t at, bits, value;
};

struct command {
	uint8_t in[COMMAND_BYTES], out[COMMAND_BYTES];
};

static void put_fields(uint8_t *bytes, const struct field *fields)
{
	for (; fields->bits; fields++)
		for (uint32_t i = 0, at = fields->at; i < fields->bits; i++, at++)
			bytes[at / 8] |= (uint8_t)((fields->value >> (fields->bits - 1 - i) & 1)
						   << (7 - at % 8));
}

static struct command command_of(const struct field *fields)
{
	struct command command = { 0 };

	put_fields(command.in, fields);
	return command;
}

#define COMMAND(opcode, ...) \
	command_of((const struct field[]){ { 0, 16, opcode }, ##__VA_ARGS__, { 0 } })

struct made {
	struct mlx5dv_devx_obj *object;
	uint32_t number;
	uint8_t status;
};

static struct made make(struct ibv_context *context, struct command command)
{
	struct mlx5dv_devx_obj *object = mlx5dv_devx_obj_create(context, command.in, COMMAND_BYTES,
								command.out, COMMAND_BYTES);

	assert_true(object ? !command.out[0] : errno == EREMOTEIO);
	return (struct made){
		object, (uint32_t)(command.out[9] << 16 | command.out[10] << 8 | command.out[11]),
		command.out[0]
	};
}

static void modify(struct made made, struct command command)
{
	put_fields(command.in, (const struct field[]){ { 0x48, 24, made.number }, { 0 } });
	assert_int_equal(mlx5dv_devx_obj_modify(made.object, command.in, COMMAND_BYTES, command.out,
						COMMAND_BYTES),
			 0);
}

SOLO_TEST(devx_commands_with_a_bad_field_get_their_status_and_its_name)
{
	enum { BAD_OP = 2, BAD_PARAM = 3, BAD_RESOURCE = 5 };
	struct ibv_context *context = open_device(0);
	const struct {
		struct command command;
		uint8_t status;
		const char *words;
	} cases[] = {
		{ COMMAND(0x999), BAD_OP, "in.opcode is 0x999" },
		{ COMMAND(0x400, { 0x88, 3, 5 }), BAD_PARAM,
		  "CREATE_CQ gets the status BAD_PARAM: cqc.cqe_sz is 0x5" },
		{ COMMAND(0x400, { 0xe8, 24, 77 }), BAD_RESOURCE,
		  "cqc.uar_page is 0x4d, which is no UAR" },
		{ COMMAND(0x500, { 0xc8, 8, 9 }), BAD_PARAM, "qpc.st is 0x9" },
		{ COMMAND(0x500, { 0xe8, 24, 999 }), BAD_RESOURCE,
		  "qpc.pd is 0x3e7, which is no PD" },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		listen_to_explanations();

		struct made made = make(context, cases[i].command);

		expect_explanation(cases[i].words);
		assert_int_equal(made.status, cases[i].status);
	}
}

SOLO_TEST(devx_hairpin_sends_on_what_a_flow_gives_its_tir)
{
	needs_ethernet("hairpin");

	struct ether ether = ether_open((struct ether_shape){ .device = 1 });
	struct ibv_context *context = open_device(0);
	struct made domain = make(context, COMMAND(0x816)),
		    tis = make(context, COMMAND(0x912, { 0x228, 24, domain.number }));
	struct made sq = make(context, COMMAND(0x904, { 0x10e, 1, 1 }, { 0x268, 24, tis.number })),
		    rq = make(context, COMMAND(0x908, { 0x10e, 1, 1 }));

	modify(sq, COMMAND(0x905, { 0x108, 4, 1 }));
	modify(rq, COMMAND(0x909, { 0x108, 4, 1 }, { 0x1a8, 24, sq.number }));

	struct made rqt = make(context, COMMAND(0x916, { 0x1d0, 16, 1 }, { 0x888, 24, rq.number }));
	struct made tir = make(context, COMMAND(0x900, { 0x120, 4, 1 }, { 0x208, 24, rqt.number },
						{ 0x228, 24, domain.number }));
	struct mlx5dv_flow_match_parameters *port = calloc(1, sizeof(*port) + 0x40);

	port->match_sz = 0x40;
	put_fields((uint8_t *)port->match_buf,
		   (const struct field[]){ { 0xf0, 16, 0xffff }, { 0 } });

	struct mlx5dv_flow_matcher *matcher = mlx5dv_create_flow_matcher(
		context, &(struct mlx5dv_flow_matcher_attr){ .match_criteria_enable = 1,
							     .match_mask = port });

	((uint8_t *)port->match_buf)[0xf0 / 8] = 0; /* which leaves port 255 */

	struct ibv_flow *flow =
		mlx5dv_create_flow(matcher, port, 1,
				   &(struct mlx5dv_flow_action_attr){ MLX5DV_FLOW_ACTION_DEST_DEVX,
								      .obj = tir.object });

	free(port);
	assert_non_null(flow);
	rule_apply(ether.qp, rule_of(IBV_FLOW_ATTR_ALL_DEFAULT, 0));
	ether_send(&ether, (struct recipe){ .port = 254 });
	ether_send(&ether, (struct recipe){ .port = 255 });
	ether_expect(&ether, (struct recipe){ .port = 255 });
	assert_int_equal(ether_drain(&ether), 0);
	assert_int_equal(mlx5dv_devx_obj_destroy(tir.object), EBUSY);
	assert_int_equal(mlx5dv_devx_obj_destroy(domain.object), EBUSY);
	assert_int_equal(ibv_destroy_flow(flow), 0);

	const struct made all[] = { tir, rqt, rq, sq, tis, domain };

	for (size_t i = 0; i < COUNT(all); i++)
		assert_int_equal(mlx5dv_devx_obj_destroy(all[i].object), 0);
}

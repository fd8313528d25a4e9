/* The messages of a vfio-user client. */
#include "../simulation/front.h"
#include "fuzz.h"
#include "tools/vfio/protocol.h"

const char *const fuzz_words[] = { "\1\4",   "\2\40",  "\3\30",	 "\5\40", "\7\20",
				   "\10\24", "\11\20", "\12\24", "\15\1", NULL };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct server server;
	static struct adapter *adapter;
	static struct vfio_message message;
	struct input input = { data, size };

	if (!adapter) {
		adapter = front_add_adapter();
		adapter->hca.front = &function_front_end;
		require(!server_init(&server, &adapter->hca, 0));
	}
	scoped_hca_lock(&adapter->hca);
	while (input.size) {
		uint8_t command = take(&input), length = take(&input) % 48,
			*body = (uint8_t *)message.body;

		message.header = (struct vfio_header){ length, command % 16,
						       (uint32_t)sizeof(message.header) + length,
						       command & 0x10U };

		/* Most of the bytes of a real message are zeros. */
		memset(body, 0, length);
		for (unsigned changes = take(&input) % 8; length && changes; changes--) {
			uint8_t *byte = &body[take(&input) % length];

			*byte = take(&input);
		}
		explain_forget();
		require(server_handle(&server, &message, &(struct message_fds){ 0 }) ==
			!(command & 0x10));
		require(message.header.id == length &&
			message.header.size >= sizeof(message.header) &&
			message.header.size <= sizeof(message));
	}
	server_forget_client(&server);
	return 0;
}

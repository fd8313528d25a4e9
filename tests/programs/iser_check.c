/* Copies its input to a disk, and the disk back to its output. Usage: iser_check INITIATOR URL */
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK_BYTES 512
#define BLOCKS_AT_ONCE 512

static struct iscsi_context *context;

static void require(int condition)
{
	if (condition)
		return;
	fprintf(stderr, "iser_check: %s\n", iscsi_get_error(context));
	exit(1);
}

static void finish(struct scsi_task *task)
{
	require(task && task->status == SCSI_STATUS_GOOD);
	scsi_free_scsi_task(task);
}

int main(int argc, char **argv)
{
	static unsigned char data[BLOCKS_AT_ONCE * BLOCK_BYTES];
	uint32_t end = 0;

	if (argc != 3 || !(context = iscsi_create_context(argv[1])))
		return 2;

	const struct iscsi_url *url = iscsi_parse_full_url(context, argv[2]);

	require(url && !iscsi_set_session_type(context, ISCSI_SESSION_NORMAL) &&
		!iscsi_full_connect_sync(context, url->portal, url->lun));
	for (; fread(data, sizeof(data), 1, stdin); end += BLOCKS_AT_ONCE)
		finish(iscsi_write10_sync(context, url->lun, end, data, sizeof(data), BLOCK_BYTES,
					  0, 0, 0, 0, 0));
	for (uint32_t block = 0; block < end; block += BLOCKS_AT_ONCE) {
		finish(iscsi_read10_iov_sync(context, url->lun, block, sizeof(data), BLOCK_BYTES, 0,
					     0, 0, 0, 0, &(struct scsi_iovec){ data, sizeof(data) },
					     1));
		fwrite(data, sizeof(data), 1, stdout);
	}
	/* On logging out, libiscsi 1.19 would free the connection in two threads at once. */
	return 0;
}

/* The verbs that can fail. The variants of one, such as ibv_create_qp_ex, go by its name. */
#pragma once

/* clang-format off */
#define VERBS(X) \
	X(ibv_get_device_list) X(ibv_open_device) X(ibv_import_device) X(ibv_close_device) \
	X(ibv_get_async_event) X(ibv_query_device) X(ibv_query_port) X(ibv_query_gid) \
	X(ibv_query_gid_table) X(ibv_query_pkey) X(ibv_get_pkey_index) X(ibv_query_rt_values_ex) \
	X(ibv_resolve_eth_l2_from_gid) X(ibv_alloc_pd) X(ibv_alloc_parent_domain) \
	X(ibv_import_pd) X(ibv_dealloc_pd) X(ibv_alloc_td) X(ibv_dealloc_td) X(ibv_create_ah) \
	X(ibv_init_ah_from_wc) X(ibv_destroy_ah) X(ibv_reg_mr) X(ibv_rereg_mr) \
	X(ibv_alloc_null_mr) X(ibv_import_mr) X(ibv_advise_mr) X(ibv_dereg_mr) X(ibv_alloc_buf) \
	X(ibv_export_buf_dmabuf_fd) X(ibv_alloc_dm) X(ibv_import_dm) X(ibv_reg_dm_mr) \
	X(ibv_memcpy_to_dm) X(ibv_memcpy_from_dm) X(ibv_free_dm) X(ibv_alloc_mw) X(ibv_bind_mw) \
	X(ibv_dealloc_mw) X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) \
	X(ibv_get_cq_event) X(ibv_create_cq) X(ibv_resize_cq) X(ibv_modify_cq) X(ibv_destroy_cq) \
	X(ibv_poll_cq) X(ibv_start_poll) X(ibv_next_poll) X(ibv_req_notify_cq) X(ibv_create_qp) \
	X(ibv_open_qp) X(ibv_modify_qp) X(ibv_query_qp) X(ibv_destroy_qp) X(ibv_attach_mcast) \
	X(ibv_detach_mcast) X(ibv_open_xrcd) X(ibv_close_xrcd) X(ibv_create_srq) \
	X(ibv_modify_srq) X(ibv_query_srq) X(ibv_get_srq_num) X(ibv_destroy_srq) \
	X(ibv_post_send) X(ibv_wr_complete) X(ibv_post_recv) X(ibv_post_srq_recv) \
	X(ibv_post_srq_ops) X(ibv_create_flow) X(ibv_destroy_flow) X(ibv_create_counters) \
	X(ibv_attach_counters_point_flow) X(ibv_read_counters) X(ibv_destroy_counters) \
	X(ibv_create_wq) X(ibv_modify_wq) X(ibv_post_wq_recv) X(ibv_destroy_wq) \
	X(ibv_create_rwq_ind_table) X(ibv_destroy_rwq_ind_table) X(softhcadv_create_mkey) \
	X(softhcadv_check_mkey) X(softhcadv_destroy_mkey) X(softhcadv_block_multicast_loopback) \
	X(softhcadv_create_hairpin) X(softhcadv_destroy_hairpin) X(softhcadv_query_wq) \
	X(softhcadv_modify_ind_table) X(softhcadv_query_ind_table) \
	X(softhcadv_modify_rss) X(softhcadv_query_rss) X(mlx5dv_devx_general_cmd) X(mlx5dv_devx_obj_create) \
	X(mlx5dv_devx_obj_modify) X(mlx5dv_devx_obj_query) X(mlx5dv_devx_obj_destroy) \
	X(mlx5dv_devx_umem_reg) X(mlx5dv_devx_alloc_uar) X(mlx5dv_devx_query_eqn) \
	X(mlx5dv_devx_create_event_channel) X(mlx5dv_devx_subscribe_devx_event) \
	X(mlx5dv_create_flow_matcher) X(mlx5dv_create_flow) X(mlx5dv_query_port) \
	 X(rdma_create_event_channel) \
	X(rdma_create_id) X(rdma_destroy_id) X(rdma_bind_addr) X(rdma_resolve_addr) \
	X(rdma_resolve_route) X(rdma_connect) X(rdma_listen) X(rdma_accept) X(rdma_reject) \
	X(rdma_disconnect) X(rdma_init_qp_attr) X(rdma_get_cm_event) X(rdma_set_option) \
	X(rdma_notify) X(rdma_join_multicast) X(rdma_leave_multicast) X(rdma_migrate_id) \
	X(rdma_resolve_addrinfo) X(rdma_write_cm_event)

/* The commands that a virtual machine's driver gives, as the firmware's manual names them. */
#define GUEST_COMMANDS(X) \
	X(ENABLE_HCA) X(DISABLE_HCA) X(INIT_HCA) X(TEARDOWN_HCA) X(QUERY_ISSI) X(SET_ISSI) X(NOP) \
	X(QUERY_PAGES) X(MANAGE_PAGES) X(QUERY_HCA_CAP) X(SET_HCA_CAP) X(QUERY_ADAPTER) \
	X(QUERY_SPECIAL_CONTEXTS) X(ACCESS_REG) X(MAD_IFC) X(ALLOC_UAR) X(DEALLOC_UAR) X(CREATE_EQ) \
	X(DESTROY_EQ) X(QUERY_EQ) X(ALLOC_PD) X(DEALLOC_PD) X(CREATE_MKEY) X(QUERY_MKEY) X(DESTROY_MKEY) \
	X(CREATE_CQ) X(MODIFY_CQ) X(QUERY_CQ) X(DESTROY_CQ) X(CREATE_QP) X(RST2INIT_QP) X(INIT2INIT_QP) \
	X(INIT2RTR_QP) X(RTR2RTS_QP) X(RTS2RTS_QP) X(SQERR2RTS_QP) X(SQD_RTS_QP) X(2ERR_QP) X(2RST_QP) \
	X(QUERY_QP) X(DESTROY_QP) X(ATTACH_TO_MCG) X(DETACH_FROM_MCG) X(CREATE_RMP) X(MODIFY_RMP) \
	X(QUERY_RMP) X(DESTROY_RMP) X(ALLOC_XRCD) X(DEALLOC_XRCD) X(CREATE_XRC_SRQ) X(ARM_XRC_SRQ) \
	X(QUERY_XRC_SRQ) X(DESTROY_XRC_SRQ) X(QUERY_VPORT_STATE) X(QUERY_NIC_VPORT_CONTEXT) \
	X(MODIFY_NIC_VPORT_CONTEXT) X(QUERY_HCA_VPORT_CONTEXT) X(SET_ROCE_ADDRESS) X(QUERY_ROCE_ADDRESS) \
	X(QUERY_HCA_VPORT_PKEY) X(QUERY_VPORT_COUNTER) X(ALLOC_Q_COUNTER) X(QUERY_Q_COUNTER) X(DEALLOC_Q_COUNTER) \
	X(ALLOC_TRANSPORT_DOMAIN) X(DEALLOC_TRANSPORT_DOMAIN) X(CREATE_TIS) X(DESTROY_TIS) X(CREATE_SQ) \
	X(MODIFY_SQ) X(QUERY_SQ) X(DESTROY_SQ) X(CREATE_RQ) X(MODIFY_RQ) X(QUERY_RQ) X(DESTROY_RQ) \
	X(CREATE_RQT) X(MODIFY_RQT) X(DESTROY_RQT) X(CREATE_TIR) X(MODIFY_TIR) X(DESTROY_TIR) \
	X(CREATE_FLOW_TABLE) X(MODIFY_FLOW_TABLE) X(DESTROY_FLOW_TABLE) X(SET_FLOW_TABLE_ROOT) \
	X(CREATE_FLOW_GROUP) X(DESTROY_FLOW_GROUP) X(SET_FLOW_TABLE_ENTRY) X(DELETE_FLOW_TABLE_ENTRY)
/* clang-format on */

#define VERB_ID(name) VERB_##name,

enum verb { VERBS(VERB_ID) GUEST_COMMANDS(VERB_ID) VERB_COUNT };

const char *verb_name(enum verb verb);

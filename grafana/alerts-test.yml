# promtool test rules grafana/alerts-test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy server raises none
    interval: 1m
    input_series:
      - {series: 'up{job="ironkeeper", instance="a"}', values: 1+0x20}
      - {series: 'ironkeeper_has_quorum{job="ironkeeper", instance="a"}', values: 1+0x20}
      - {series: 'looking_count{job="ironkeeper", instance="a"}', values: 3+0x20}
      - {series: 'ironkeeper_follower_lag{job="ironkeeper", instance="a"}', values: 50+0x20}
      - {series: 'fsynctime_sum{job="ironkeeper", instance="a"}', values: 0+2x20}
      - {series: 'fsynctime_count{job="ironkeeper", instance="a"}', values: 0+1x20}
      - {series: 'ironkeeper_store_stall_time_sum{job="ironkeeper", instance="a"}', values: 0+10x20}
      - {series: 'ironkeeper_disk_free_bytes{job="ironkeeper", instance="a"}', values: 9000000000+0x20}
      - {series: 'ironkeeper_tree_disk_bytes{job="ironkeeper", instance="a"}', values: 5+0x20}
      - {series: 'open_file_descriptor_count{job="ironkeeper", instance="a"}', values: 20+0x20}
      - {series: 'max_file_descriptor_count{job="ironkeeper", instance="a"}', values: 100+0x20}
      - {series: 'digest_mismatches_count{job="ironkeeper", instance="a"}', values: 0+0x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 15m, exp_samples: []}
  - name: a server with every fault raises all
    interval: 1m
    input_series:
      - {series: 'up{job="ironkeeper", instance="a"}', values: 0+0x20}
      - {series: 'ironkeeper_has_quorum{job="ironkeeper", instance="a"}', values: 0+0x20}
      - {series: 'looking_count{job="ironkeeper", instance="a"}', values: 0+1x20}
      - {series: 'ironkeeper_follower_lag{job="ironkeeper", instance="a"}', values: 20000+0x20}
      - {series: 'fsynctime_sum{job="ironkeeper", instance="a"}', values: 0+500x20}
      - {series: 'fsynctime_count{job="ironkeeper", instance="a"}', values: 0+1x20}
      - {series: 'ironkeeper_store_stall_time_sum{job="ironkeeper", instance="a"}', values: 0+30000x20}
      - {series: 'ironkeeper_disk_free_bytes{job="ironkeeper", instance="a"}', values: 5+0x20}
      - {series: 'ironkeeper_tree_disk_bytes{job="ironkeeper", instance="a"}', values: 5+0x20}
      - {series: 'open_file_descriptor_count{job="ironkeeper", instance="a"}', values: 90+0x20}
      - {series: 'max_file_descriptor_count{job="ironkeeper", instance="a"}', values: 100+0x20}
      - {series: 'digest_mismatches_count{job="ironkeeper", instance="a"}', values: 0+1x20}
      - {series: 'ironkeeper_tree_disputed{job="ironkeeper", instance="a"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="IronkeeperDown"}', value: 1}
          - {labels: '{alertname="IronkeeperQuorumLost"}', value: 1}
          - {labels: '{alertname="IronkeeperMemberCutOff"}', value: 1}
          - {labels: '{alertname="IronkeeperFrequentElections"}', value: 1}
          - {labels: '{alertname="IronkeeperFollowerBehind"}', value: 1}
          - {labels: '{alertname="IronkeeperSlowDisk"}', value: 1}
          - {labels: '{alertname="IronkeeperWritesWaitForStorage"}', value: 1}
          - {labels: '{alertname="IronkeeperDiskNearlyFull"}', value: 1}
          - {labels: '{alertname="IronkeeperOutOfFiles"}', value: 1}
          - {labels: '{alertname="IronkeeperDigestMismatch"}', value: 1}
          - {labels: '{alertname="IronkeeperTreeDisputed"}', value: 1}

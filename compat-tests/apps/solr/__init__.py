"""Two SolrCloud nodes."""

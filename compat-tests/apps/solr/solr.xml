<?xml version="1.0" encoding="UTF-8"?>
<solr>
  <solrcloud>
    <str name="host">${host}</str>
    <int name="hostPort">${jetty.port}</int>
    <str name="hostContext">solr</str>
    <int name="zkClientTimeout">12000</int>
  </solrcloud>
  <metrics enabled="false"/>
</solr>

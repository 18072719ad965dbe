<?xml version="1.0" encoding="UTF-8"?>
<schema name="numbers" version="1.7">
  <fieldType name="string" class="solr.StrField"/>
  <fieldType name="long" class="solr.LongPointField"/>
  <field name="id" type="string" required="true"/>
  <field name="number" type="long"/>
  <field name="_version_" type="long" indexed="false" stored="false"/>
  <uniqueKey>id</uniqueKey>
</schema>

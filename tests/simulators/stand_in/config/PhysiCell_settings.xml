<PhysiCell_settings>
  <overall><max_time>1440</max_time><dt_diffusion>0.1</dt_diffusion></overall>
  <parallel><omp_num_threads>6</omp_num_threads></parallel>
  <save>
    <folder>my output</folder>
    <full_data><interval>360</interval><enable>true</enable></full_data>
    <SVG><interval>60</interval><enable>true</enable></SVG>
  </save>
  <options><random_seed>0</random_seed></options>
  <cell_definitions>
    <cell_definition name="cancer" ID="0">
      <phenotype>
        <cycle>
          <phase_transition_rates><rate start_index="0">0.1</rate></phase_transition_rates>
          <phase_durations><duration index="0">720</duration></phase_durations>
        </cycle>
        <death><model code="100"><death_rate>0.0005</death_rate></model></death>
        <volume><total>2494</total></volume>
        <motility><speed>1</speed><options><enabled>false</enabled></options></motility>
      </phenotype>
    </cell_definition>
    <cell_definition name="immune" ID="1">
      <phenotype>
        <cycle><phase_durations><duration index="0">10000</duration></phase_durations></cycle>
        <death><model code="100"><death_rate>0.0002</death_rate></model></death>
      </phenotype>
    </cell_definition>
  </cell_definitions>
  <initial_conditions>
    <cell_positions enabled="false"><folder>./config</folder><filename>cells.csv</filename></cell_positions>
  </initial_conditions>
  <cell_rules>
    <rulesets>
      <ruleset enabled="true"><folder>./config</folder><filename>cell_rules.csv</filename></ruleset>
    </rulesets>
  </cell_rules>
  <user_parameters>
    <number_of_cells type="int">30</number_of_cells>
    <random_seed type="int">0</random_seed>
    <fault type="string">none</fault>
  </user_parameters>
</PhysiCell_settings>

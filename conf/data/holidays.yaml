defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.holidays.Holidays
rotations: null # a table with the columns name and clockwise (degrees), to turn sideways images upright
query_groups: null # [first, last]: score only these groups' queries, to tune on some and report on others

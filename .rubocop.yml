AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false

Metrics/AbcSize:
  Max: 25
Metrics/MethodLength:
  Max: 15
Metrics/ClassLength:
  Exclude: ["ruby/test/**/*"]
Metrics/ParameterLists:
  CountKeywordArgs: false

Style/Documentation:
  Include: ["ruby/lib/**/*"]
Style/StringLiterals:
  EnforcedStyle: double_quotes
Style/StringLiteralsInInterpolation:
  EnforcedStyle: double_quotes

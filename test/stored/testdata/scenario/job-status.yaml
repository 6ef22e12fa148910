status:
  startTime: "2027-01-04T00:00:00Z"
  completionTime: "2027-01-04T00:01:00Z"
  succeeded: 1
  conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]

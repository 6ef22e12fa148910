apiVersion: v2
name: member-agent
description: The Flotilla agent that makes one member cluster match what the hub has placed on it.
type: application
version: 0.1.0
appVersion: 0.1.0
annotations:
  flotilla.dev/chart: "true"

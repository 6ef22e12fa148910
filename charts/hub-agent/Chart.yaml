apiVersion: v2
name: hub-agent
description: Flotilla's API and the agent that decides what each member cluster gets.
type: application
version: 0.1.0
appVersion: 0.1.0
annotations:
  flotilla.dev/chart: "true"

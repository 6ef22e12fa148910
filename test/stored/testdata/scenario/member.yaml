# What the member has before any placement.
{apiVersion: v1, kind: Namespace, metadata: {name: adopted}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: adopted}, data: {greeting: local, own: kept}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: compared}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: compared}, data: {greeting: local}}

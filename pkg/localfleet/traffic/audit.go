package traffic

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"slices"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// Request is one request for a resource.
type Request struct {
	Kind
	Namespace string
	Name      string
	// URI includes the query, and with it the selectors and the field manager.
	URI string
	// Code is the HTTP status of the answer.
	Code int
}

// String reads like "get secrets ns/name: 200".
func (r Request) String() string {
	return fmt.Sprintf("%s %s/%s: %d", r.Kind, r.Namespace, r.Name, r.Code)
}

// Requests are in the order in which they were answered.
type Requests []Request

// Where returns the requests that keep accepts.
func (r Requests) Where(keep func(Request) bool) Requests {
	return slices.DeleteFunc(slices.Clone(r), func(request Request) bool { return !keep(request) })
}

// Writes returns the requests that ask to change what is stored.
func (r Requests) Writes() Requests {
	return r.Where(Request.IsWrite)
}

// Counts tallies the requests by kind.
func (r Requests) Counts() Counts {
	counts := Counts{}
	for _, request := range r {
		counts[request.Kind]++
	}
	return counts
}

// Mark is a point in an API server's audit log.
type Mark struct {
	path   string
	offset int64
}

// MarkLog marks the present end of an audit log.
func MarkLog(path string) (Mark, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Mark{}, fmt.Errorf("marking the audit log, which the cluster keeps only if it was started with Audit: %w", err)
	}
	return Mark{path, info.Size()}, nil
}

// RequestsBy returns the requests for resources that a user has made since
// the mark. A watch is listed once, when it opens.
func (m Mark) RequestsBy(user string) (Requests, error) {
	log, err := os.Open(m.path)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// A mark can fall inside a line that was being written.
	lines, err := io.ReadAll(io.NewSectionReader(log, max(m.offset-1, 0), math.MaxInt64))
	if err != nil {
		return nil, err
	}
	if m.offset > 0 {
		_, lines, _ = bytes.Cut(lines, []byte("\n"))
	}
	var requests Requests
	for line := range bytes.Lines(lines[:bytes.LastIndexByte(lines, '\n')+1]) {
		var event auditv1.Event
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("reading %s: %w", m.path, err)
		}
		object := event.ObjectRef
		opened := event.Stage == auditv1.StageResponseStarted
		if event.User.Username != user || object == nil || event.ResponseStatus == nil || opened != (event.Verb == "watch") {
			continue
		}
		uri, err := url.ParseRequestURI(event.RequestURI)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", m.path, err)
		}
		requests = append(requests, Request{
			Kind:      Kind{event.Verb, object.APIGroup, object.Resource, object.Subresource, uri.Query().Has("dryRun")},
			Namespace: object.Namespace,
			Name:      object.Name,
			URI:       event.RequestURI,
			Code:      int(event.ResponseStatus.Code),
		})
	}
	return requests, nil
}

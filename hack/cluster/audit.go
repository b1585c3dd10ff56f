package cluster

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"time"
)

const auditLog = "audit.log"

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
`

// Request is one call to the API server. Those for no resource, such as discovery, have only a URI.
type Request struct {
	Time                         time.Time
	Verb, URI                    string
	Group, Resource, Subresource string
	Namespace, Name              string
	Code                         int
}

// IsWrite reports whether the request tried to change something.
func (r Request) IsWrite() bool { return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) }

type auditEvent struct {
	AuditID, Verb, RequestURI string
	RequestReceivedTimestamp  time.Time
	User                      struct{ Username string }
	ObjectRef                 struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus            struct{ Code int }
}

// ManagerRequests reads from the audit log what this cluster's managers have asked so far, oldest first.
// A watch counts once it has begun.
func (c *Cluster) ManagerRequests() ([]Request, error) {
	users := map[string]bool{}
	c.mu.Lock()
	for _, manager := range c.managers {
		users[manager.user] = true
	}
	c.mu.Unlock()

	file, err := os.Open(c.file(auditLog))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var requests []Request
	seen := map[string]bool{}
	for decoder := json.NewDecoder(file); ; {
		var event auditEvent
		// The last line may be half written.
		if err := decoder.Decode(&event); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return requests, nil
		} else if err != nil {
			return nil, err
		}
		if !users[event.User.Username] || seen[event.AuditID] {
			continue
		}
		seen[event.AuditID] = true
		object := event.ObjectRef
		requests = append(requests, Request{
			Time: event.RequestReceivedTimestamp, Verb: event.Verb, URI: event.RequestURI,
			Group: object.APIGroup, Resource: object.Resource, Subresource: object.Subresource,
			Namespace: object.Namespace, Name: object.Name, Code: event.ResponseStatus.Code,
		})
	}
}

package view

import (
	"fmt"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/types"

	"github.com/userdata-scrubber/userdata-scrubber/internal/record"
)

// Meta is the part of an object's metadata that is worth decoding.
type Meta struct {
	Name              string            `json:"name"`
	Namespace         string            `json:"namespace"`
	UID               types.UID         `json:"uid"`
	ResourceVersion   string            `json:"resourceVersion"`
	Generation        int64             `json:"generation"`
	CreationTimestamp time.Time         `json:"creationTimestamp"`
	DeletionTimestamp *string           `json:"deletionTimestamp"`
	Labels            map[string]string `json:"labels"`
	Annotations       map[string]string `json:"annotations"`
	OwnerReferences   []struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
	} `json:"ownerReferences"`
}

func (m *Meta) owner(kind string) string {
	for _, owner := range m.OwnerReferences {
		if owner.Kind == kind {
			return owner.Name
		}
	}
	return ""
}

// blame names the object in its flaw, which may be nil.
func (m *Meta) blame(kind string, flaw error) error {
	if flaw == nil {
		return nil
	}
	return fmt.Errorf("%s %s cannot be read: %w", kind, m.Name, flaw)
}

// shortage is by how many bytes the annotations leave too little room for a record.
func (m *Meta) shortage() int {
	size := RecordRoom
	for key, value := range m.Annotations {
		if key != record.Annotation {
			size += len(key) + len(value)
		}
	}
	return max(0, size-apivalidation.TotalAnnotationSizeLimitB)
}

// Key returns the object's namespace and name.
func (m *Meta) Key() types.NamespacedName {
	return types.NamespacedName{Namespace: m.Namespace, Name: m.Name}
}

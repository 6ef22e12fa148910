package delivery

import "slices"

// maxFollows is enough for a member that is away, which holds one of the first
// revisions, and for one that keeps failing, which holds one of the last.
const maxFollows = 16

// Precedents returns Content.Follows for a revision that is to replace the binding's. The binding may be nil.
func (b *ClusterBinding) Precedents(revision string) []string {
	if b == nil || b.Spec.Content == nil {
		return nil
	}
	content, report := b.Spec.Content, b.Current()
	switch {
	case content.Revision == revision:
		return content.Follows
	// A member that has failed, or only compared, may not have taken the revision up.
	case report != nil && report.Revision == content.Revision && slices.Contains([]State{Applying, Applied, Available}, report.State):
		return []string{content.Revision}
	case len(content.Follows) >= maxFollows:
		return slices.Concat(content.Follows[:maxFollows/2], content.Follows[maxFollows/2+1:], []string{content.Revision})
	}
	return append(slices.Clone(content.Follows), content.Revision)
}

// Lineage returns the revisions that a member may hold, or nil if the content does not say. The content may be nil.
func (c *Content) Lineage() []string {
	if c == nil || len(c.Follows) == 0 {
		return nil
	}
	return append(slices.Clone(c.Follows), c.Revision)
}

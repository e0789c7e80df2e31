package repair

// Origin is what a machine knows of restores since a boundary.
type Origin int

// The origins.
const (
	// Unknowable is for a machine that has no means to tell, and so takes the host's word.
	Unknowable Origin = iota
	// Same is the machine that marked the boundary.
	Same
	// Restored is a copy of it.
	Restored
	// Lost is for a machine that would know, but may have missed the news.
	Lost
)

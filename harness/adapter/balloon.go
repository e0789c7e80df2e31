package adapter

import "context"

// Ballooner is a Target that claims a Balloon.
type Ballooner interface {
	// Balloon sets the size that the guest is to reach, and does not wait for it.
	Balloon(ctx context.Context, request BalloonRequest) error
	// BalloonStats needs BalloonStatistics.
	BalloonStats(ctx context.Context, request Request) (BalloonStats, error)
}

// BalloonRequest asks a running guest to give memory up, or lets it have memory back.
type BalloonRequest struct {
	Request
	SizeMiB int `json:"size_mib"`
}

// BalloonStats is what the guest last reported on the balloon's statistics queue.
type BalloonStats struct {
	// FreeMiB is zero before the first report.
	FreeMiB int `json:"free_mib"`
}

var _ Ballooner = (*Client)(nil)

// Balloon implements Ballooner.
func (c *Client) Balloon(ctx context.Context, r BalloonRequest) error { return c.do(ctx, "balloon", r) }

// BalloonStats implements Ballooner.
func (c *Client) BalloonStats(ctx context.Context, r Request) (BalloonStats, error) {
	return call[BalloonStats](ctx, c, "balloon_stats", r)
}

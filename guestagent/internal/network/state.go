package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// state is what Linux removes from an interface that goes down, and its IPv4 addresses.
type state struct {
	addresses []netlink.Addr
	routes    []netlink.Route
	// neighbours has the permanent ones.
	neighbours []netlink.Neigh
}

func readState(link netlink.Link) (s state, err error) {
	index := link.Attrs().Index
	if s.addresses, err = dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) }); err != nil {
		return s, fmt.Errorf("listing its addresses: %w", err)
	}
	s.addresses = slices.DeleteFunc(s.addresses, func(address netlink.Addr) bool { return address.IPNet == nil })
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		routes, err := dump(func() ([]netlink.Route, error) {
			return netlink.RouteListFiltered(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		})
		if err != nil {
			return s, fmt.Errorf("listing its routes: %w", err)
		}
		s.routes = append(s.routes, slices.DeleteFunc(routes, func(route netlink.Route) bool {
			return route.LinkIndex != index && !slices.ContainsFunc(route.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == index })
		})...)
	}
	// The route with the lowest metric is the one in use.
	slices.SortStableFunc(s.routes, func(a, b netlink.Route) int { return a.Priority - b.Priority })
	if s.neighbours, err = dump(func() ([]netlink.Neigh, error) { return netlink.NeighList(index, netlink.FAMILY_ALL) }); err != nil {
		return s, fmt.Errorf("listing its neighbours: %w", err)
	}
	s.neighbours = slices.DeleteFunc(s.neighbours, func(n netlink.Neigh) bool { return n.State&netlink.NUD_PERMANENT == 0 || n.IP == nil })
	return s, nil
}

// reindex follows an interface that has a new index.
func (s state) reindex(old, index int) {
	for i, route := range s.routes {
		if route.LinkIndex == old {
			s.routes[i].LinkIndex = index
		}
		for _, hop := range route.MultiPath {
			if hop.LinkIndex == old {
				hop.LinkIndex = index
			}
		}
	}
	for i := range s.neighbours {
		s.neighbours[i].LinkIndex = index
	}
}

func is4(address netlink.Addr) bool         { return address.IP.To4() != nil }
func isPermanent(address netlink.Addr) bool { return address.Flags&unix.IFA_F_PERMANENT != 0 }
func isTentative(address netlink.Addr) bool { return address.Flags&unix.IFA_F_TENTATIVE != 0 }
func isDuplicate(address netlink.Addr) bool { return address.Flags&unix.IFA_F_DADFAILED != 0 }
func isLinkLocal6(address netlink.Addr) bool {
	return !is4(address) && address.IP.IsLinkLocalUnicast()
}

func contains(addresses []netlink.Addr, wanted netip.Addr) bool {
	return slices.ContainsFunc(addresses, func(address netlink.Addr) bool { return addrOf(address.IP) == wanted })
}

func isDefault(route netlink.Route) bool {
	return route.Table == unix.RT_TABLE_MAIN && route.Gw != nil && (route.Dst == nil || prefixOf(route.Dst).Bits() == 0)
}

// defaultRoutes returns the one in use of each family.
func (s state) defaultRoutes() (routes []netlink.Route) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		if route := s.defaultRoute(family); route != nil {
			routes = append(routes, *route)
		}
	}
	return routes
}

func (s state) defaultRoute(family int) *netlink.Route {
	for _, route := range s.routes {
		if route.Family == family && isDefault(route) {
			return &route
		}
	}
	return nil
}

// addAddress skips duplicate address detection unless told otherwise, since an IPv6 address is unusable meanwhile.
func addAddress(link netlink.Link, address netlink.Addr, detect bool) error {
	if address.Flags &= unix.IFA_F_NOPREFIXROUTE | unix.IFA_F_MANAGETEMPADDR; !is4(address) && !detect {
		address.Flags |= unix.IFA_F_NODAD
	}
	if err := netlink.AddrAdd(link, &address); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding the address %s: %w", address.IPNet, err)
	}
	return nil
}

// addRoutes returns the routes whose gateway or source address the interface no longer has.
func addRoutes(routes []netlink.Route) (lost []netlink.Route, err error) {
	// A gateway must be on the link already.
	for _, direct := range []bool{true, false} {
		for _, route := range routes {
			if direct != (route.Gw == nil && route.Via == nil && route.MultiPath == nil) {
				continue
			}
			// The other flags are a status, which Linux refuses in a request.
			route.Flags &= unix.RTNH_F_ONLINK
			for _, hop := range route.MultiPath {
				hop.Flags &= unix.RTNH_F_ONLINK
			}
			switch err := netlink.RouteAppend(&route); {
			case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.EINVAL):
				lost = append(lost, route)
			case err != nil && !errors.Is(err, unix.EEXIST):
				return nil, fmt.Errorf("adding the route to %s: %w", route.Dst, err)
			}
		}
	}
	return lost, nil
}

// isAutomatic says whether the kernel adds a route by itself, or has no use for it, once the interface has these addresses.
func isAutomatic(route netlink.Route, addresses []netlink.Addr) bool {
	return route.Protocol == unix.RTPROT_KERNEL && !slices.ContainsFunc(addresses, func(address netlink.Addr) bool {
		// NetworkManager adds the subnet's route itself, under the kernel's name.
		return address.Flags&unix.IFA_F_NOPREFIXROUTE != 0 && route.Table == unix.RT_TABLE_MAIN && route.Dst != nil &&
			prefixOf(route.Dst) == prefixOf(address.IPNet).Masked()
	})
}

func (s state) addNeighbours() error {
	for _, neighbour := range s.neighbours {
		if err := netlink.NeighSet(&neighbour); err != nil {
			return fmt.Errorf("adding the neighbour %s: %w", neighbour.IP, err)
		}
	}
	return nil
}

<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="3" failures="1" errors="0">
  <testsuite name="clonecheck: example-vmm 1.0 on kvm (emulated)" tests="3" failures="1" errors="0" skipped="1" time="9.000" timestamp="2026-01-02T03:04:05">
    <properties>
      <property name="complete" value="true"></property>
      <property name="vmm" value="example-vmm 1.0"></property>
      <property name="backend" value="kvm"></property>
      <property name="environment" value="emulated"></property>
      <property name="cpu" value="Example CPU"></property>
      <property name="host-kernel" value="6.12.1"></property>
      <property name="guest-kernel" value="6.12.2"></property>
      <property name="guest-image" value="sha256:00ff"></property>
      <property name="guest-agent" value="reference"></property>
      <property name="suite" value="v1.0.0"></property>
      <property name="started" value="2026-01-02T03:04:05Z"></property>
    </properties>
    <testcase name="gen/fresh-id" classname="clonecheck.example-vmm-kvm" time="1.200">
      <failure message="fail: two clones share an ID">    check:    the siblings differ&#xA;    expected: two IDs&#xA;    observed: 5eed twice&#xA;    see:      cases/gen-fresh-id/clone-1/console.log&#xA;    rerun:    clonecheck run --run &#39;^gen/fresh-id$&#39;&#xA;</failure>
      <system-out>FAIL        gen/fresh-id [GEN-1] (1.2 s): two clones share an ID</system-out>
    </testcase>
    <testcase name="clk/policy" classname="clonecheck.example-vmm-kvm" time="4.100">
      <system-out>PASS        clk/policy [CLK-1] (4.1 s, 2 of 2 runs passed, harness-provided)&#xA;note: smallest detectable skew: 40 us</system-out>
    </testcase>
    <testcase name="cpu/profile" classname="clonecheck.example-vmm-kvm" time="0.000">
      <skipped message="unavailable: needs a second CPU model"></skipped>
      <system-out>UNAVAILABLE cpu/profile [CPU-4]: needs a second CPU model</system-out>
    </testcase>
  </testsuite>
</testsuites>

#include "ports/device_lookup.h"

#include <limits.h>
#include <net/if.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_pci.h>
#include <unistd.h>

static void device_name(const char *devargs, char name[RTE_DEV_NAME_MAX_LEN]) {
    snprintf(name, RTE_DEV_NAME_MAX_LEN, "%.*s", (int)strcspn(devargs, ","), devargs);
}

static bool parse_pci(const char *devargs, struct rte_pci_addr *address) {
    char name[RTE_DEV_NAME_MAX_LEN];
    device_name(devargs, name);
    return rte_pci_addr_parse(name, address) == 0;
}

bool nv_device_is_pci(const char *devargs) {
    struct rte_pci_addr address;
    return parse_pci(devargs, &address);
}

static bool first_match(const char *devargs, uint16_t *port_id) {
    char name[RTE_DEV_NAME_MAX_LEN];
    device_name(devargs, name);
    if (!nv_device_is_pci(devargs))
        return rte_eth_dev_get_port_by_name(name, port_id) == 0;
    struct rte_dev_iterator iterator;
    if (rte_eth_iterator_init(&iterator, devargs) != 0)
        return false;
    *port_id = rte_eth_iterator_next(&iterator);
    if (*port_id == RTE_MAX_ETHPORTS)
        return false;
    rte_eth_iterator_cleanup(&iterator);
    return true;
}

static bool explain_pci(const struct rte_pci_addr *address, struct nv_error *error) {
    char name[PCI_PRI_STR_SIZE];
    char path[PATH_MAX];
    char driver[PATH_MAX] = "";
    rte_pci_device_name(address, name, sizeof name);
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s", name);
    if (access(path, F_OK) != 0)
        return nv_fail(error,
                       "there is no PCI device %s; `dpdk-devbind.py --status-dev net` lists them",
                       name);
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/driver", name);
    if (readlink(path, driver, sizeof driver - 1) < 0 || !strstr(driver, "/vfio-pci"))
        return nv_fail(error,
                       "DPDK cannot use %s as it is bound; run `sudo modprobe vfio-pci && sudo "
                       "dpdk-devbind.py --bind=vfio-pci %s`, or use an \"interface\" port",
                       name, name);
    if (geteuid() != 0)
        return nv_fail(error,
                       "cannot open %s; run with sudo, or get access to its group under /dev/vfio "
                       "and raise `ulimit -l`",
                       name);
    return nv_fail(error,
                   "no DPDK driver took %s; check that its librte-net package is installed, that "
                   "the IOMMU is on, and that no other process holds it",
                   name);
}

bool nv_device_find(const char *devargs, uint16_t *port_id, bool *probed, struct nv_error *error) {
    *probed = false;
    if (first_match(devargs, port_id))
        return true;
    struct rte_pci_addr address;
    char name[RTE_DEV_NAME_MAX_LEN];
    device_name(devargs, name);
    bool is_pci = parse_pci(devargs, &address);
    if (!is_pci && if_nametoindex(name))
        return nv_fail(error, "'%s' is a kernel interface; write {\"interface\": \"%s\"}", name,
                       name);
    *probed = rte_dev_probe(devargs) == 0;
    if (*probed && first_match(devargs, port_id))
        return true;
    if (is_pci)
        return explain_pci(&address, error);
    return nv_fail(error,
                   "DPDK made no port of '%s'; check the driver's name (net_memif0, net_tap0, ...) "
                   "and arguments, and that its librte-net package is installed%s",
                   devargs, geteuid() ? "; some drivers need sudo" : "");
}

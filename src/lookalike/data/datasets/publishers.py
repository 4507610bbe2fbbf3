"""Where each benchmark is published. A checksum is given only where a published one is known."""

from collections.abc import Sequence
from dataclasses import dataclass

_VGG = "https://www.robots.ox.ac.uk/~vgg/data"
_REVISITED = "http://cmp.felk.cvut.cz/revisitop/data/datasets"
_INRIA = "ftp://ftp.inrialpes.fr/pub/lear/douze/data"
_CALTECH = "https://data.caltech.edu/records"
_HASHNET = "https://raw.githubusercontent.com/thuml/HashNet/master/pytorch/data/imagenet"
_DEEPHASH = "https://raw.githubusercontent.com/swuxyj/DeepHash-pytorch/master/data"


@dataclass(frozen=True)
class RemoteFile:
    url: str
    into: str = "."  # the folder, below the data's own, that it goes or is unpacked into
    md5: str | None = None
    inner_archive: str | None = None  # an archive within the archive, which holds the images

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Source:
    page: str  # has the terms of use
    files: Sequence[RemoteFile] = ()
    manual_steps: str | None = None
    use: str = "data={name} data.path={folder}"


def _lists(address: str) -> list[RemoteFile]:
    return [RemoteFile(f"{address}/{name}.txt") for name in ("train", "test", "database")]


_OXFORD_IMAGES = RemoteFile(f"{_VGG}/oxbuildings/oxbuild_images-v1.tgz", "jpg")
_OXFORD = (RemoteFile(f"{_VGG}/oxbuildings/gt_files_170407.tgz", "gt"), _OXFORD_IMAGES)
_PARIS_IMAGES = tuple(RemoteFile(f"{_VGG}/parisbuildings/paris_{part}-v1.tgz") for part in (1, 2))
_IMAGENET_STEPS = (
    "ImageNet needs an account. Log in at https://image-net.org, and download ILSVRC2012_img_train.tar, "
    "ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz. Unpack all three, and the 1,000 archives "
    "inside the first, anywhere in {folder}."
)

SOURCES = {
    "holidays": Source(
        "https://lear.inrialpes.fr/~jegou/data.php", [RemoteFile(f"{_INRIA}/jpg{part}.tar.gz") for part in (1, 2)]
    ),
    "oxford5k": Source(f"{_VGG}/oxbuildings/", _OXFORD),
    "oxford105k": Source(
        f"{_VGG}/oxbuildings/",
        _OXFORD,
        "The Flickr 100k distractors are not fetched. Get them from the publishers, and unpack as {folder}/oxc1_100k.",
    ),
    "paris6k": Source(
        f"{_VGG}/parisbuildings/", [RemoteFile(f"{_VGG}/parisbuildings/paris_120310.tgz", "gt"), *_PARIS_IMAGES]
    ),
    "roxford5k": Source(
        "http://cmp.felk.cvut.cz/revisitop/", [RemoteFile(f"{_REVISITED}/roxford5k/gnd_roxford5k.pkl"), _OXFORD_IMAGES]
    ),
    "rparis6k": Source(
        "http://cmp.felk.cvut.cz/revisitop/", [RemoteFile(f"{_REVISITED}/rparis6k/gnd_rparis6k.pkl"), *_PARIS_IMAGES]
    ),
    "ukbench": Source(
        "https://archive.org/details/ukbench", [RemoteFile("https://archive.org/download/ukbench/ukbench.zip")]
    ),
    "caltech101": Source(
        f"{_CALTECH}/mzrjq-6wc02",
        [
            RemoteFile(
                f"{_CALTECH}/mzrjq-6wc02/files/caltech-101.zip",
                md5="3138e1922a9193bfa496528edbbc45d0",
                inner_archive="caltech-101/101_ObjectCategories.tar.gz",
            )
        ],
    ),
    "caltech256": Source(
        f"{_CALTECH}/nyy15-4j048",
        [RemoteFile(f"{_CALTECH}/nyy15-4j048/files/256_ObjectCategories.tar", md5="67b4f42ca05d46448c6bb8ecd2220f6d")],
    ),
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz/cifar.html",
        [RemoteFile("https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz", md5="c58f30108f718f92721af3b95e74349a")],
    ),
    "imagenet": Source("https://image-net.org", manual_steps=_IMAGENET_STEPS),
    "imagenet100": Source(
        "https://github.com/thuml/HashNet",
        _lists(_HASHNET),
        _IMAGENET_STEPS,
    ),
    "nuswide": Source(
        "https://github.com/swuxyj/DeepHash-pytorch",
        _lists(f"{_DEEPHASH}/nuswide_21"),
        "Only the lists are fetched. NUS-WIDE's publishers no longer serve its images. The lists are for the archive "
        "that https://github.com/TreezzZ/DSDH_PyTorch links: unpack it anywhere in {folder}.",
    ),
    "coco": Source(
        "https://cocodataset.org/#termsofuse",
        [
            *_lists(f"{_DEEPHASH}/coco"),
            *(RemoteFile(f"http://images.cocodataset.org/zips/{part}2014.zip") for part in ("train", "val")),
        ],
    ),
    "mirflickr": Source(
        "https://press.liacs.nl/mirflickr/",
        [
            *_lists(f"{_DEEPHASH}/mirflickr"),
            RemoteFile("https://press.liacs.nl/mirflickr/mirflickr25k.v3b/mirflickr25k.zip"),
        ],
    ),
    "cub200": Source(
        "https://www.vision.caltech.edu/datasets/cub_200_2011/",
        [RemoteFile(f"{_CALTECH}/65de6-vp158/files/CUB_200_2011.tgz", md5="97eceeb196236b17998738112f37df78")],
    ),
    "cars196": Source(
        "https://ai.stanford.edu/~jkrause/cars/car_dataset.html",
        manual_steps="The publisher no longer serves Cars196. Put a copy in {folder}: car_ims with cars_annos.mat, "
        "or cars_train and cars_test with devkit and cars_test_annos_withlabels.mat.",
    ),
    "sop": Source(
        "https://cvgl.stanford.edu/projects/lifted_struct/",
        [RemoteFile("ftp://cs.stanford.edu/cs/cvgl/Stanford_Online_Products.zip")],
    ),
    "inshop": Source(
        "https://mmlab.ie.cuhk.edu.hk/projects/DeepFashion/InShopRetrieval.html",
        manual_steps="In-Shop is on Google Drive, behind the link on that page. Put Eval/list_eval_partition.txt "
        "and the content of Img/img.zip in {folder}.",
    ),
    "grocery": Source(
        "https://github.com/marcusklasson/GroceryStoreDataset",
        [RemoteFile("https://github.com/marcusklasson/GroceryStoreDataset/archive/refs/heads/master.zip")],
        use="lookalike splits {name} {folder}",
    ),
}

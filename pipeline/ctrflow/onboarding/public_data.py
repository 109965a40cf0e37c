"""The public data sets: where they are, and on what terms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str


@dataclass(frozen=True)
class PublicSet:
    description: str
    terms: str
    recipe: str
    downloads: tuple[Download, ...] = ()
    folder: str = ""  # where its files go; a MovieLens archive brings its own
    page: str = ""  # where to get a set that has no downloads
    preparation: str = ""  # if its recipe does not read the published files as they are


def _movielens(archive: str, ratings: str, recipe: str, sha256: str) -> PublicSet:
    return PublicSet(
        f"MovieLens, {ratings} ratings (GroupLens; Harper and Konstan, 2015)",
        "research use; see the README in its folder",
        recipe,
        (Download(f"https://files.grouplens.org/datasets/movielens/{archive}.zip", sha256),),
    )


_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/adult"

PUBLIC_SETS = {
    "ml-latest-small": _movielens(
        "ml-latest-small",
        "100,836",
        "movielens",
        "696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
    ),
    "ml-1m": _movielens(
        "ml-1m",
        "1 million",
        "movielens-1m",
        "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
    ),
    "ml-25m": _movielens(
        "ml-25m",
        "25 million",
        "movielens-25m",
        "8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa",
    ),
    "adult": PublicSet(
        "UCI Adult, 48,842 census rows (Becker and Kohavi)",
        "CC BY 4.0",
        "adult",
        (
            Download(
                f"{_UCI}/adult.data",
                "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
            ),
            Download(
                f"{_UCI}/adult.test",
                "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
            ),
        ),
        folder="adult",
    ),
    "criteo-kaggle": PublicSet(
        "Criteo's Display Advertising Challenge, 45 million rows (4.6 GB to download)",
        "Criteo's, for non-commercial use; see https://ailab.criteo.com/ressources/",
        "criteo-kaggle",
        (
            Download(
                "https://criteostorage.blob.core.windows.net/criteo-research-datasets/"
                "kaggle-display-advertising-challenge-dataset.tar.gz",
                "ffb2ecbbc4ca478d2e87cc5168cca29f35a51ac5132c3a8fdea78c378c4e4c33",
            ),
        ),
        folder="criteo-kaggle",
    ),
    "criteo-terabyte": PublicSet(
        "Criteo 1TB Click Logs, 24 days",
        "CC BY-NC-SA 4.0",
        "criteo-terabyte",
        folder="criteo-terabyte",
        page="https://ailab.criteo.com/download-criteo-1tb-click-logs-dataset/",
    ),
    "avazu": PublicSet(
        "Avazu's Click-Through Rate Prediction, 40 million rows",
        "the competition's rules, which need a Kaggle login",
        "avazu",
        folder="avazu",
        page="https://www.kaggle.com/c/avazu-ctr-prediction/data",
    ),
    "expedia": PublicSet(
        "Expedia's Personalized Sort (ICDM 2013), 10 million hotels shown",
        "the competition's rules, which need a Kaggle login",
        "expedia",
        folder="expedia",
        page="https://www.kaggle.com/c/expedia-personalized-sort/data",
    ),
    "kuairand": PublicSet(
        "KuaiRand-Pure, impressions of short videos (Gao and others, 2022)",
        "CC BY-SA 4.0",
        "kuairand",
        folder="kuairand",
        page="https://kuairand.com",
        preparation="cut it into days as docs/getting-started/tutorial.md shows",
    ),
    "microlens": PublicSet(
        "MicroLens 1M (Ni and others, 2023), as MicroLens_1M_x1 of the MM-CTR challenge",
        "its publisher's; see its page",
        "microlens",
        folder="microlens",
        page="https://recsys.westlake.edu.cn/MicroLens_1M_MMCTR/",
    ),
}

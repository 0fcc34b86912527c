plugins { id("com.android.application") }

android {
    namespace = "rushlight.example"
    compileSdk = 35
    defaultConfig {
        minSdk = 26
        targetSdk = 35
    }
    androidResources { noCompress += "pte" }
}

dependencies { implementation(project(":rushlight")) }
